//! Reads the pod and service subnets of a finished config, and works out how Kubernetes will use
//! them.

use ipnet::IpNet;

use super::MachineConfig;
use crate::yaml::Value;

pub const PODS: [&str; 3] = ["cluster", "network", "podSubnets"];
pub const SERVICES: [&str; 3] = ["cluster", "network", "serviceSubnets"];
pub const KUBELET: [&str; 4] = ["machine", "kubelet", "nodeIP", "validSubnets"];

pub const MASK: &str = "node-cidr-mask-size";
pub const IPV4_MASK: &str = "node-cidr-mask-size-ipv4";
pub const IPV6_MASK: &str = "node-cidr-mask-size-ipv6";
/// The keys of the KubeNetworkConfig from which Talos 1.14 sets those two flags.
pub const IPV4_MASK_KEY: &str = "nodeCIDRMaskSizeIPv4";
pub const IPV6_MASK_KEY: &str = "nodeCIDRMaskSizeIPv6";
/// The controller manager divides an IPv6 subnet into at most 2^16 node ranges.
const MAX_IPV6_BITS: u8 = 16;
/// This mask gives a node 256 addresses, as the IPv4 default does.
const NARROWEST_IPV6_MASK: u8 = 120;

pub fn is_ipv4(subnet: &IpNet) -> bool {
    subnet.addr().is_ipv4()
}

/// The subnets in the list at `path`. Items that are not subnets, such as exclusions, are left out.
pub fn listed(config: &MachineConfig, path: &[&str]) -> Vec<IpNet> {
    config.items(path).iter().map(Value::text).filter_map(|text| text.parse().ok()).collect()
}

/// Whether two subnets have the same IP family. Kubernetes accepts one subnet, or one of each
/// family.
pub fn repeats_a_family(subnets: &[IpNet]) -> bool {
    subnets.len() > 2 || matches!(subnets, [first, second] if is_ipv4(first) == is_ipv4(second))
}

/// Returns the subnet of the API server's address if its IP family differs from that of the first
/// service subnet. The API server exits in that case.
pub fn mismatched_api_subnet(config: &MachineConfig) -> Option<IpNet> {
    let is_chosen = config.flag("apiServer", "advertise-address").is_some()
        || config.kubelet_flag("node-ip").is_some();
    let (own, services) = (*listed(config, &KUBELET).first()?, *listed(config, &SERVICES).first()?);
    (!is_chosen && is_ipv4(&own) != is_ipv4(&services)).then_some(own)
}

/// Whether Kubernetes cannot start with this config's subnets. If so, changing them loses nothing.
pub fn cannot_work(config: &MachineConfig) -> bool {
    [PODS, SERVICES].iter().any(|path| repeats_a_family(&listed(config, path)))
        || mismatched_api_subnet(config).is_some()
}

/// How the controller manager divides the pods' subnets among the nodes.
pub struct Masks {
    pub ranges: Vec<PodRange>,
    /// A mask flag that is set, but that the controller manager refuses for these IP families.
    pub refused_flag: Option<&'static str>,
}

pub struct PodRange {
    pub subnet: IpNet,
    /// The prefix length of each node's range. None if the flag's value is not a number.
    pub mask: Option<u8>,
    /// The flag that sets `mask`. None if `mask` is the default.
    pub flag: Option<&'static str>,
}

impl Masks {
    /// None if the controller manager does not run on this node, or does not allocate the nodes'
    /// ranges.
    pub fn of(config: &MachineConfig) -> Option<Self> {
        let flag = |name| config.flag("controllerManager", name);
        let is_off = !config.is_control_plane()
            || config.is_on(&["machine", "controlPlane", "controllerManager", "disabled"])
            || flag("allocate-node-cidrs").is_some_and(|on| on.eq_ignore_ascii_case("false"))
            || flag("cidr-allocator-type").is_some_and(|kind| kind != "RangeAllocator")
            || flag("controllers")
                .is_some_and(|list| list.contains("-nodeipam") || list.contains("-node-ipam"));
        if is_off {
            return None;
        }
        let subnets = match flag("cluster-cidr") {
            Some(list) => list.split(',').filter_map(|text| text.trim().parse().ok()).collect(),
            None => listed(config, &PODS),
        };
        let is_set = |name: &&'static str| flag(name).is_some();
        let own_flag = |subnet: &IpNet| if is_ipv4(subnet) { IPV4_MASK } else { IPV6_MASK };
        let refused_flag = match subnets[..] {
            [only] => [IPV4_MASK, IPV6_MASK]
                .into_iter()
                .filter(is_set)
                .find(|name| *name != own_flag(&only) || is_set(&MASK)),
            _ => Some(MASK).filter(is_set),
        };
        let range = |subnet: &IpNet| {
            let name = [own_flag(subnet), MASK].into_iter().find(is_set);
            let default = Some(default_mask(config, subnet));
            let mask = name.and_then(flag).map_or(default, |text| text.parse().ok());
            PodRange { subnet: *subnet, mask, flag: name }
        };
        Some(Self { ranges: subnets.iter().map(range).collect(), refused_flag })
    }
}

/// The size of each node's range, unless a flag sets it.
pub fn default_mask(config: &MachineConfig, subnet: &IpNet) -> u8 {
    let (key, default) = if is_ipv4(subnet) { (IPV4_MASK_KEY, 24) } else { (IPV6_MASK_KEY, 64) };
    let written = config.document("KubeNetworkConfig").and_then(|network| network.get(key));
    written.and_then(|size| size.text().parse().ok()).filter(|size| *size != 0).unwrap_or(default)
}

impl PodRange {
    /// The mask sizes that the controller manager accepts for this subnet.
    pub fn valid_masks(&self) -> std::ops::RangeInclusive<u8> {
        let own = self.subnet.prefix_len();
        own..=if is_ipv4(&self.subnet) { 32 } else { (own + MAX_IPV6_BITS).min(128) }
    }

    /// Whether Talos accepts this subnet and mask in a KubeNetworkConfig.
    pub fn fits_document(subnet: IpNet, mask: u8) -> bool {
        let own = subnet.prefix_len();
        (own..=(own + MAX_IPV6_BITS).min(subnet.max_prefix_len())).contains(&mask)
    }

    pub fn is_valid(&self) -> bool {
        self.mask.is_some_and(|mask| self.valid_masks().contains(&mask))
    }

    /// How many nodes can get a range.
    pub fn capacity(&self) -> Option<u64> {
        Some(1 << (self.mask.filter(|_| self.is_valid())? - self.subnet.prefix_len()))
    }
}

/// Chooses a valid node mask for an IPv6 pod subnet. The choice depends only on the subnet, because
/// the mask cannot change once nodes have their ranges.
pub fn fitting_ipv6_mask(subnet: IpNet) -> Option<u8> {
    let own = subnet.prefix_len();
    (own < NARROWEST_IPV6_MASK).then(|| (own + MAX_IPV6_BITS).min(NARROWEST_IPV6_MASK))
}
