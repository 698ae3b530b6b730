//! The second role of a cloud: a source of machines.

use std::collections::BTreeMap;
use std::net::IpAddr;

use async_trait::async_trait;
use ipnet::IpNet;

use super::{DesiredImage, ImageId};
use crate::error::Result;
use crate::model::{Digest, Host, Mac, Name, NodeName, Subject};
use crate::project::{EndpointSpec, MachineSpec, Role};

/// The cluster whose marks a resource must carry to be ours.
#[derive(Clone)]
pub struct Owner {
    pub name: Name,
    pub id: String,
}

impl Owner {
    /// The id alone is not enough, because clusters that share their secrets also share it.
    pub fn is(&self, name: &str, id: &str) -> bool {
        self.name.as_ref() == name && self.id == id
    }
}

/// These survive a rebuild, and so never change their recipe.
impl Owner {
    /// Locally administered.
    pub fn mac(&self, node: &NodeName, nic: usize) -> Mac {
        let [a, b, c, d, e, ..] = Digest::of(format!("{} {node} mac {nic}", self.id)).bytes();
        [0x02, a, b, c, d, e].into()
    }

    pub fn uuid(&self, node: &NodeName) -> String {
        Digest::of(format!("{} {node} uuid", self.id)).as_uuid()
    }
}

/// All that one target should hold.
pub struct DesiredTarget {
    pub machines: Vec<DesiredMachine>,
    pub network: Network,
}

#[derive(Clone)]
pub struct Network {
    /// It encloses `nodes`, where the cloud makes the network.
    pub range: IpNet,
    pub nodes: Option<IpNet>,
    pub gateway: Option<IpAddr>,
    pub dns: Vec<IpAddr>,
    pub endpoint: EndpointSpec,
    /// The endpoint's private one.
    pub shared_address: Option<IpAddr>,
}

pub struct DesiredMachine {
    pub name: NodeName,
    pub pool: Name,
    pub role: Role,
    /// A host or a location.
    pub place: Name,
    pub spec: MachineSpec,
    /// Whether `vmid` is the node's own, and not the lowest for its pool.
    pub has_own_id: bool,
    pub address: Option<IpNet>,
    /// One for each architecture that its image has.
    pub images: Vec<DesiredImage>,
    /// The SMBIOS serial for its first boot.
    pub seed: Option<String>,
    pub is_configured: bool,
    /// Its machine is about to be destroyed, so it is planned for as if it had none.
    pub is_replaced: bool,
}

/// A machine of ours.
#[derive(Clone)]
pub struct Machine {
    pub name: NodeName,
    pub role: Role,
    pub id: String,
    pub place: String,
    pub ip: Option<IpAddr>,
    /// Where it is dialled, if not there.
    pub public: Option<IpAddr>,
}

impl Machine {
    pub fn dialled_at(&self) -> Option<Host> {
        self.public.or(self.ip).map(Host::from)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResourceAction {
    Create,
    /// Also finishes one that is half-made, and changes one that is off.
    Start,
    /// It disturbs nothing.
    Change,
    /// It is left to [`Inventory::restart`].
    Restart,
    /// It is not in the listing, and the listing is not whole.
    Blocked,
}

#[derive(Clone)]
pub struct ResourceChange {
    pub action: ResourceAction,
    pub subject: Subject,
    pub detail: String,
    /// Each setting, from and to.
    pub differences: Vec<(String, Option<String>, Option<String>)>,
    /// What must be published first, and the place that needs it.
    pub image: Option<(ImageId, String)>,
    /// Without tax, and with its currency.
    pub monthly: Option<(f64, String)>,
    /// No node may be dialled before it is done.
    pub precedes_connections: bool,
}

impl ResourceChange {
    pub fn for_machine(action: ResourceAction, node: &NodeName, detail: impl ToString) -> Self {
        Self::new(action, node.into(), detail.to_string())
    }

    pub fn for_shared(action: ResourceAction, name: impl ToString, detail: impl ToString) -> Self {
        Self::new(action, Subject::Resource(name.to_string()), detail.to_string())
    }

    fn new(action: ResourceAction, subject: Subject, detail: String) -> Self {
        Self {
            action,
            subject,
            detail,
            differences: Vec::new(),
            image: None,
            monthly: None,
            precedes_connections: false,
        }
    }
}

#[derive(Default)]
pub struct TargetPlan {
    pub changes: Vec<ResourceChange>,
    pub notes: Vec<(Subject, String)>,
}

impl TargetPlan {
    pub fn creates(&self, node: &NodeName) -> bool {
        self.change_of(node).is_some_and(|change| change.action == ResourceAction::Create)
    }

    /// The change to that node's machine.
    pub fn change_of(&self, node: &NodeName) -> Option<&ResourceChange> {
        self.changes.iter().find(|change| change.subject.is_node(node))
    }

    /// Restarts do not count, because the rolling engine makes them later.
    pub fn has_changes_to_apply(&self) -> bool {
        use ResourceAction::{Change, Create, Start};
        self.changes.iter().any(|change| matches!(change.action, Create | Start | Change))
    }

    /// Whether some change, such as a firewall's, must be made before any node can be reached.
    pub fn must_precede_connections(&self) -> bool {
        self.changes.iter().any(|change| change.precedes_connections)
    }
}

/// What one target held of a cluster when it was observed.
#[async_trait(?Send)]
pub trait Inventory {
    fn machines(&self) -> Vec<Machine>;

    /// How many machines are of a cluster with our name and other secrets.
    fn name_conflicts(&self) -> usize;

    /// The machines of clusters with our secrets and another name, each with that name.
    fn sharing_secrets(&self) -> Vec<(String, Machine)>;

    /// Fails if there may be machines that were not seen.
    fn is_complete(&self) -> Result<()>;

    /// Values of the cloud's that go into machine configs.
    fn outputs(&self) -> BTreeMap<String, String>;

    /// The kind and name of all that is ours and no machine.
    fn shared(&self) -> Vec<(&'static str, String)>;

    /// No I/O.
    fn plan(&self, order: &DesiredTarget) -> Result<TargetPlan>;

    /// Reports what is sure to stop the plan, and changes nothing.
    async fn check(&self, order: &DesiredTarget) -> Result<()>;

    /// Does every job but the restarts. One failure does not stop the others.
    async fn apply(&self, order: &DesiredTarget) -> Result<()>;

    async fn restart(&self, order: &DesiredTarget, node: &NodeName) -> Result<()>;

    /// Reports what is sure to stop the destruction of these.
    async fn check_destroy(&self, machines: &[Machine]) -> Result<()>;

    async fn destroy(&self, machines: &[Machine]) -> Result<()>;

    /// Reports what is sure to stop [`Inventory::dismantle`]. No I/O.
    fn check_destroy_shared(&self) -> Result<()>;

    /// Removes what the machines shared, and returns what controllers in the cluster may have left.
    async fn destroy_shared(&self) -> Result<Vec<String>>;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derived_identities_keep_their_recipe() {
        let owner = Owner { name: "lab".parse().unwrap(), id: "0123456789abcdef".into() };
        let node = "cp-1".parse().unwrap();
        assert_eq!(
            [0, 1].map(|nic| owner.mac(&node, nic).to_string()),
            ["02:5e:41:1d:43:c8", "02:3b:f7:20:10:29"]
        );
        assert_eq!(owner.uuid(&node), "9118cd76-afa3-4cd3-89f4-ebda9f41a5ff");
    }
}
