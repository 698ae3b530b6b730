//! The pod and service subnets of a finished config, and what Kubernetes makes of them.

use ipnet::IpNet;

use super::MachineConfig;
use crate::yaml::Value;

pub const PODS: [&str; 3] = ["cluster", "network", "podSubnets"];
pub const SERVICES: [&str; 3] = ["cluster", "network", "serviceSubnets"];
pub const KUBELET: [&str; 4] = ["machine", "kubelet", "nodeIP", "validSubnets"];

pub const MASK: &str = "node-cidr-mask-size";
pub const IPV4_MASK: &str = "node-cidr-mask-size-ipv4";
pub const IPV6_MASK: &str = "node-cidr-mask-size-ipv6";
/// The controller manager cuts an IPv6 range into at most 2^16 parts.
const MOST_IPV6_BITS: u8 = 16;
/// 256 addresses for a node, as with IPv4.
const NARROWEST_IPV6_MASK: u8 = 120;

pub fn is_ipv4(subnet: &IpNet) -> bool {
    subnet.addr().is_ipv4()
}

/// The list at `path`, without what is no subnet, such as an exclusion.
pub fn listed(config: &MachineConfig, path: &[&str]) -> Vec<IpNet> {
    config.items(path).iter().map(Value::text).filter_map(|text| text.parse().ok()).collect()
}

/// Kubernetes takes one subnet, or one of each family.
pub fn repeats_a_family(subnets: &[IpNet]) -> bool {
    subnets.len() > 2 || matches!(subnets, [first, second] if is_ipv4(first) == is_ipv4(second))
}

/// The subnet that the API server's address comes from, if it is of another family than the first
/// service subnet. The API server then exits.
pub fn foreign_api_subnet(config: &MachineConfig) -> Option<IpNet> {
    let is_chosen = config.flag("apiServer", "advertise-address").is_some()
        || config.kubelet_flag("node-ip").is_some();
    let (own, services) = (*listed(config, &KUBELET).first()?, *listed(config, &SERVICES).first()?);
    (!is_chosen && is_ipv4(&own) != is_ipv4(&services)).then_some(own)
}

/// Whether Kubernetes cannot start with these subnets, so that changing them loses nothing.
pub fn cannot_work(config: &MachineConfig) -> bool {
    [PODS, SERVICES].iter().any(|path| repeats_a_family(&listed(config, path)))
        || foreign_api_subnet(config).is_some()
}

/// How the controller manager divides the pods' subnets among the nodes.
pub struct Masks {
    pub ranges: Vec<PodRange>,
    /// A mask flag that it refuses for these families.
    pub stray_flag: Option<&'static str>,
}

pub struct PodRange {
    pub subnet: IpNet,
    /// The prefix length of one node's part. None if the flag is no number.
    pub mask: Option<u8>,
    /// The flag that sets it.
    pub flag: Option<&'static str>,
}

impl Masks {
    /// None where it does not run, or leaves that to something else.
    pub fn of(config: &MachineConfig) -> Option<Self> {
        let flag = |name| config.flag("controllerManager", name);
        let is_off = config.get(&["cluster", "controllerManager"]).is_none()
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
        let stray_flag = match subnets[..] {
            [only] => [IPV4_MASK, IPV6_MASK]
                .into_iter()
                .filter(is_set)
                .find(|name| *name != own_flag(&only) || is_set(&MASK)),
            _ => Some(MASK).filter(is_set),
        };
        let range = |subnet: &IpNet| {
            let name = [own_flag(subnet), MASK].into_iter().find(is_set);
            let default = Some(if is_ipv4(subnet) { 24 } else { 64 });
            let mask = name.and_then(flag).map_or(default, |text| text.parse().ok());
            PodRange { subnet: *subnet, mask, flag: name }
        };
        Some(Self { ranges: subnets.iter().map(range).collect(), stray_flag })
    }
}

impl PodRange {
    /// The mask sizes that the controller manager takes for this subnet.
    pub fn valid_masks(&self) -> std::ops::RangeInclusive<u8> {
        let own = self.subnet.prefix_len();
        own..=if is_ipv4(&self.subnet) { 32 } else { (own + MOST_IPV6_BITS).min(128) }
    }

    pub fn is_valid(&self) -> bool {
        self.mask.is_some_and(|mask| self.valid_masks().contains(&mask))
    }

    /// How many nodes get a part.
    pub fn capacity(&self) -> Option<u64> {
        Some(1 << (self.mask.filter(|_| self.is_valid())? - self.subnet.prefix_len()))
    }
}

/// It depends on the subnet alone, since the size cannot change once nodes have their parts.
pub fn fitting_ipv6_mask(subnet: IpNet) -> Option<u8> {
    let own = subnet.prefix_len();
    (own < NARROWEST_IPV6_MASK).then(|| (own + MOST_IPV6_BITS).min(NARROWEST_IPV6_MASK))
}
