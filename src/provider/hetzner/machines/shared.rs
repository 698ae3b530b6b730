//! Creates and deletes the resources that a cluster's servers share: the firewall, the network, the
//! SSH key, the placement groups and the endpoint.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Servers;
use super::plan::home;
use super::resources::{Bare, CLUSTER, CLUSTER_NAME, NODE, Resource, Volume, labels};
use crate::error::{Problems, Result};
use crate::progress::Task;
use crate::project::{BalancerSpec, Role};
use crate::provider::DesiredTarget;
use crate::provider::hetzner::account::ROLE;
use crate::provider::hetzner::account::selector;
use crate::provider::hetzner::api::deadline;
use crate::provider::hetzner::keys::ServerSpec;
use crate::provider::hetzner::nodes;
use crate::provider::hetzner::rescue::ThrowAwayKey;

const API_PORT: u16 = 6443;

/// The ids of the shared resources that a new server needs.
pub struct Shared {
    pub network: u64,
    pub firewall: u64,
    /// The placement groups, by name.
    pub groups: BTreeMap<String, u64>,
}

/// A shared resource that `down` deletes.
pub struct Part<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    pub is_protected: bool,
    /// Its path in the API, such as `networks/1`.
    path: String,
}

impl Servers {
    /// Creates a resource with the cluster's labels. Returns its id and the reply. The reply is
    /// null if it was lost, or if an earlier request has created the resource.
    pub(super) async fn create(
        &self,
        (collection, key): (&str, &str),
        name: &str,
        mut body: Value,
        more: &[(&str, &str)],
    ) -> Result<(u64, Value), crate::provider::hetzner::api::ApiError> {
        let api = &self.account.api;
        (body["name"], body["labels"]) = (name.into(), json!(labels(&self.owner, more)));
        let find = async || {
            let named: Vec<Resource<Bare>> = api.list(collection, &[("name", name.into())]).await?;
            Ok(self.sole(&named).map(|found| found.id))
        };
        match api.create((collection, key), &body, &find).await {
            // The name is taken. A request of a killed run can arrive after our listing, so the
            // resource may be ours.
            Err(refusal) if refusal.code == "uniqueness_error" => {
                Ok((find().await?.ok_or(refusal)?, Value::Null))
            }
            created => created,
        }
    }

    /// Returns the id of the existing resource, or else creates one and waits for it.
    async fn ensure<T>(
        &self,
        found: Option<&Resource<T>>,
        kind: (&str, &str),
        name: &str,
        body: Value,
    ) -> Result<u64> {
        if let Some(found) = found {
            return Ok(found.id);
        }
        let task = Task::new(name);
        task.step(format_args!("creating the {}", kind.1.replace('_', " ")));
        let (id, reply) = self.create(kind, name, body, &[]).await?;
        self.account.api.finish(&reply).await?;
        Ok(id)
    }

    pub(super) async fn apply_shared(&self, order: &DesiredTarget<ServerSpec>) -> Result<Shared> {
        let (name, desired) = (self.owner.name.as_ref(), &order.network);
        let firewall = self.apply_firewall().await?;
        let subnet =
            json!({"type": "cloud", "network_zone": self.zone(order)?, "ip_range": desired.nodes});
        let body = json!({"ip_range": nodes::range(desired.range), "subnets": [subnet]});
        let network =
            self.ensure(self.in_use(&self.networks), ("networks", "network"), name, body).await?;
        let (placements, mut groups) = (self.placements(order), BTreeMap::new());
        for group in BTreeSet::from_iter(placements.values()) {
            let found = self.group(group);
            let id = self
                .ensure(
                    found,
                    ("placement_groups", "placement_group"),
                    group,
                    json!({"type": "spread"}),
                )
                .await?;
            groups.insert(group.clone(), id);
        }
        if !placements.is_empty() {
            // Nobody can log in with this key. It only keeps Hetzner from emailing root passwords.
            let body = json!({"public_key": ThrowAwayKey::generate()?.public()?});
            self.ensure(self.sole(&self.keys), ("ssh_keys", "ssh_key"), name, body).await?;
        }
        if let Some(spec) = &desired.endpoint.floating_ip {
            let body =
                json!({"type": "ipv4", "home_location": home(order, spec.location.as_ref())});
            self.ensure(
                self.in_use(&self.floating_ips),
                ("floating_ips", "floating_ip"),
                name,
                body,
            )
            .await?;
        }
        if let Some(spec) = &desired.endpoint.load_balancer
            && self.in_use(&self.balancers).is_none_or(|balancer| balancer.is_of(&self.owner))
        {
            self.apply_balancer(order, spec, network).await?;
        }
        Ok(Shared { network, firewall, groups })
    }

    async fn apply_firewall(&self) -> Result<u64> {
        let (api, rules, found) = (&self.account.api, self.rules.clone()?, self.firewall());
        let id = self
            .ensure(
                found,
                ("firewalls", "firewall"),
                self.owner.name.as_ref(),
                json!({"rules": rules}),
            )
            .await?;
        if found.is_some_and(|found| !found.details.has_exactly(&rules)) {
            api.act(&format!("firewalls/{id}/actions/set_rules"), &json!({"rules": rules}), "")
                .await?;
        }
        for server in self.outside(found) {
            let body = json!({"apply_to": [{"type": "server", "server": {"id": server.id}}]});
            api.act(
                &format!("firewalls/{id}/actions/apply_to_resources"),
                &body,
                "firewall_already_applied",
            )
            .await?;
        }
        Ok(id)
    }

    /// Creates the load balancer, or completes one that is half-made. A new one has a public
    /// interface, so the service is added last. A private load balancer thus never forwards public
    /// traffic.
    async fn apply_balancer(
        &self,
        order: &DesiredTarget<ServerSpec>,
        spec: &BalancerSpec,
        network: u64,
    ) -> Result<()> {
        let (found, location) = (self.sole(&self.balancers), home(order, spec.location.as_ref()));
        let body = match found {
            Some(_) => Value::Null,
            None => {
                json!({"load_balancer_type": self.balancer_type(spec, location)?.name, "location": location})
            }
        };
        let id = self
            .ensure(found, ("load_balancers", "load_balancer"), self.owner.name.as_ref(), body)
            .await?;
        let found = found.map(|found| &found.details);
        let (_, control_planes) = selector(&[
            (CLUSTER, &self.owner.id),
            (CLUSTER_NAME, self.owner.name.as_ref()),
            (ROLE, Role::ControlPlane.word()),
        ]);
        let health =
            json!({"protocol": "tcp", "port": API_PORT, "interval": 5, "timeout": 3, "retries": 2});
        // Each row has: whether the step is needed, the action, its body, and the error code which
        // means that it was already done.
        let steps = [
            (
                found.is_none_or(|found| found.private_net.is_empty()),
                "attach_to_network",
                json!({"network": network, "ip": order.network.shared_address}),
                "load_balancer_already_attached",
            ),
            (
                found.and_then(|found| found.public_net.enabled).unwrap_or(true) != spec.public,
                if spec.public { "enable_public_interface" } else { "disable_public_interface" },
                json!({}),
                "",
            ),
            (
                found.is_none_or(|found| found.targets.is_empty()),
                "add_target",
                json!({"type": "label_selector", "label_selector": {"selector": control_planes}, "use_private_ip": true}),
                "target_already_defined",
            ),
            (
                found.is_none_or(|found| found.services.is_empty()),
                "add_service",
                json!({"protocol": "tcp", "listen_port": API_PORT, "destination_port": API_PORT, "proxyprotocol": false, "health_check": health}),
                "source_port_already_used",
            ),
        ];
        for (_, action, body, if_done) in steps.into_iter().filter(|(is_due, ..)| *is_due) {
            self.account
                .api
                .act(&format!("load_balancers/{id}/actions/{action}"), &body, if_done)
                .await?;
        }
        Ok(())
    }

    /// Returns the cluster's shared resources, in an order in which they can be deleted once the
    /// servers are gone. Those that another cluster has borrowed are left out.
    pub(super) fn parts(&self) -> Vec<Part<'_>> {
        fn of<'a, T>(
            found: impl Iterator<Item = &'a Resource<T>>,
            collection: &str,
            kind: &'static str,
        ) -> Vec<Part<'a>>
        where
            T: 'a,
        {
            found
                .map(|found| Part {
                    kind,
                    name: &found.name,
                    is_protected: found.is_protected(),
                    path: format!("{collection}/{}", found.id),
                })
                .collect()
        }
        let never_lent = [
            of(self.ours(&self.groups), "placement_groups", "placement group"),
            of(self.ours(&self.keys), "ssh_keys", "SSH key"),
        ];
        if self.borrower().is_some() {
            return never_lent.into_iter().flatten().collect();
        }
        let endpoint = [
            of(self.ours(&self.balancers), "load_balancers", "load balancer"),
            of(self.ours(&self.floating_ips), "floating_ips", "floating IP"),
        ];
        let last = [
            of(self.ours(&self.firewalls), "firewalls", "firewall"),
            of(self.ours(&self.networks), "networks", "network"),
        ];
        [endpoint, never_lent, last].into_iter().flatten().flatten().collect()
    }

    pub(super) async fn delete_shared(&self) -> Result<()> {
        let mut problems = Problems::default();
        for Part { kind, name, path, .. } in self.parts() {
            let task = Task::new(name);
            task.step(format_args!("deleting the {kind}"));
            let deleted = self.delete_part(&path).await;
            problems.keep(
                deleted.map_err(|error| error.context(format_args!("the {kind} {name} is left"))),
            );
        }
        problems.finish()
    }

    async fn delete_part(&self, path: &str) -> Result<()> {
        let (api, mut released) = (&self.account.api, deadline(2, "nothing to use it"));
        loop {
            let Err(refusal) = api.try_delete(path).await else { return Ok(()) };
            match refusal.code.as_str() {
                // A firewall stays in use for a while after its last server is deleted.
                "resource_in_use" => {}
                // A floating IP may have been moved to a server that we do not delete.
                "must_be_unassigned" => {
                    api.act(&format!("{path}/actions/unassign"), &json!({}), "").await?
                }
                _ => return Err(refusal.into()),
            }
            released.pause().await.map_err(|_| refusal)?;
        }
    }

    /// Describes what `down` leaves behind and Hetzner still bills. Controllers do not put the
    /// cluster's labels on what they create, so some of it may belong to another cluster.
    pub(super) async fn leftovers(&self) -> Result<Vec<String>> {
        let volumes: Vec<Resource<Volume>> = self.account.api.list("volumes", &[]).await?;
        let was_attached =
            |id| self.ours(&self.servers).any(|server| server.details.volumes.contains(id));
        let volumes = volumes.iter().filter(|volume| {
            was_attached(&volume.id)
                || volume.details.server.is_none()
                    && volume.labels.get("managed-by").is_some_and(|maker| maker == "csi-driver")
        });
        let network = self.sole(&self.networks).map(|network| network.id);
        let balancers = self.balancers.iter().filter(|balancer| {
            balancer.labels.contains_key("hcloud-ccm/service-uid")
                && balancer
                    .details
                    .private_net
                    .iter()
                    .all(|attachment| Some(attachment.network) == network)
        });
        let volumes = volumes.map(|volume| format!("volume {} ({})", volume.name, volume.id));
        let scaled = self.ours(&self.servers).filter(|server| !server.labels.contains_key(NODE));
        let lent = self.borrower().map(|cluster| {
            format!(
                "the network, firewall and endpoint {}, which cluster {cluster} uses too; run \
                 `down` again once that is gone",
                self.owner.name
            )
        });
        Ok(volumes
            .chain(lent)
            .chain(scaled.map(|server| format!("server {} ({})", server.name, server.id)))
            .chain(
                balancers
                    .map(|balancer| format!("load balancer {} ({})", balancer.name, balancer.id)),
            )
            .collect())
    }
}
