//! The Kubernetes API, wherever it answers.

use std::cell::RefCell;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::select_ok;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::http::{self, Client, Failure, Method, Reply, Request, StatusCode};
use crate::model::Host;
use crate::talos::Admin;
use crate::talos::config::KUBERNETES_PORT;

const ANSWER_DEADLINE: Duration = Duration::from_secs(10);

pub struct Kubernetes {
    client: Client,
    pub endpoint: Host,
    /// The endpoint may be out of reach from here, or a VIP that has yet to be elected.
    control_planes: RefCell<Vec<Host>>,
    last_answered: RefCell<Option<Host>>,
}

pub struct NodeReport {
    pub kubelet: String,
    pub addresses: Vec<IpAddr>,
    /// None if it is Ready.
    pub trouble: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    conditions: Vec<Condition>,
    node_info: NodeInfo,
    addresses: Vec<NodeAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeAddress {
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    message: String,
}

impl Kubernetes {
    pub fn new(admin: &Admin, endpoint: Host) -> Result<Self> {
        let (control_planes, last_answered) = Default::default();
        Ok(Self {
            client: Client::for_nodes(&admin.tls()?)?,
            endpoint,
            control_planes,
            last_answered,
        })
    }

    pub fn add_control_plane(&self, host: &Host) {
        if *host != self.endpoint && !self.control_planes.borrow().contains(host) {
            self.control_planes.borrow_mut().push(host.clone());
        }
    }

    /// Whether a server with our certificate is there, in whatever health.
    pub async fn answers_at_endpoint(&self) -> bool {
        let reply = self.get_at(&self.endpoint, &["readyz"]).await;
        reply.is_ok_and(|reply| reply.err().is_none_or(|failure| failure.status().is_some()))
    }

    /// A host at which the API is ready.
    pub async fn ready(&self) -> Result<Host> {
        let (host, _) = self.get(&["readyz"]).await?;
        Ok(host)
    }

    /// None if it has not registered.
    pub async fn node(&self, name: &str) -> Result<Option<NodeReport>> {
        let (_, Some(reply)) = self.get(&["api", "v1", "nodes", name]).await? else {
            return Ok(None);
        };
        let NodeStatus { conditions, node_info, addresses } = reply.json::<Node>()?.status;
        let addresses = addresses.iter().filter_map(|entry| entry.address.parse().ok()).collect();
        let ready =
            conditions.into_iter().find(|condition| condition.kind == "Ready").unwrap_or_default();
        let trouble =
            (ready.status != "True").then(|| ready.message.replace(char::is_control, " "));
        Ok(Some(NodeReport { kubelet: node_info.kubelet_version, addresses, trouble }))
    }

    /// No reply stands for 404.
    async fn get(&self, path: &[&str]) -> Result<(Host, Option<Reply>)> {
        let hosts = match self.last_answered.borrow().clone() {
            Some(host) => vec![host],
            None => [&[self.endpoint.clone()][..], &self.control_planes.borrow()].concat(),
        };
        let attempts = hosts.into_iter().map(|host| {
            Box::pin(async move {
                match self.get_at(&host, path).await? {
                    Err(failure) if failure.status() == Some(StatusCode::NOT_FOUND) => {
                        Ok((host, None))
                    }
                    reply => Ok::<_, Error>((host, Some(reply?))),
                }
            })
        });
        let answer = select_ok(attempts).await.map(|(answer, _)| answer);
        self.last_answered.replace(answer.as_ref().ok().map(|(host, _)| host.clone()));
        answer
    }

    async fn get_at(&self, host: &Host, path: &[&str]) -> Result<Result<Reply, Failure>> {
        let base = http::base_url(&format!("https://{}", host.with_port(KUBERNETES_PORT)))?;
        let request = Request::new(Method::GET, http::join(&base, path));
        Ok(self.client.send_once(&request.header_deadline(ANSWER_DEADLINE)).await)
    }
}
