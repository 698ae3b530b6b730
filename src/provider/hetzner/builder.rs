//! The temporary server that turns an image into a snapshot. Hetzner has no upload.

use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;
use serde_json::json;
use time::OffsetDateTime;

use super::account::selector;
use super::account::{Named, ROLE};
use super::api::{Api, ApiError, deadline};
use super::catalogue::Offer;
use super::keys::RescueSpec;
use super::rescue::{self, ThrowAwayKey};
use crate::deadline::Deadline;
use crate::error::{Error, Problems, Result};
use crate::http::Method;
use crate::image::build::Payload;
use crate::interrupt::{self, PendingCleanup};
use crate::progress::{self, Task};
use crate::provider::{EXPIRY, Labels};

const RUN: &str = "talosimg/run";
pub const EXPIRES: &str = "talosimg/expires";
/// What a builder consists of, as (collection, name), in the order in which to delete it.
pub const PARTS: [(&str, &str); 2] = [("servers", "server"), ("ssh_keys", "key")];

#[derive(Deserialize)]
struct Server {
    status: String,
    #[serde(default)]
    locked: bool,
    public_net: PublicNet,
}

#[derive(Deserialize)]
struct PublicNet {
    ipv4: Option<Address>,
}

#[derive(Deserialize)]
struct Address {
    ip: IpAddr,
}

pub struct Builder<'a> {
    api: &'a Api,
    run: String,
    labels: Labels,
    task: &'a Task,
}

/// What to build with, and from.
pub struct BuildRequest<'a> {
    pub offers: Vec<Offer>,
    /// The server must have a system, although it never boots it.
    pub system_image: u64,
    pub rescue: &'a RescueSpec,
    pub payload: &'a Payload,
}

impl<'a> Builder<'a> {
    /// Hands `then` a server that is off and whose disk is the image. Whatever happens, the server
    /// and its key are deleted afterwards.
    pub async fn with_written_disk<T>(
        api: &'a Api,
        request: BuildRequest<'_>,
        task: &'a Task,
        then: impl AsyncFnOnce(u64) -> Result<T>,
    ) -> Result<T> {
        let run = format!("{:016x}", fastrand::u64(..));
        let expires = (OffsetDateTime::now_utc() + EXPIRY).unix_timestamp().to_string();
        let labels = [(ROLE, "builder"), (RUN, &run), (EXPIRES, &expires)]
            .map(|(key, value)| (key.into(), value.into()));
        let builder = Self { api, labels: labels.into(), run, task };
        let _pending_cleanup =
            PendingCleanup::new(format!("the Hetzner server and SSH key {}", builder.name()));

        // Well inside the expiry, so that no sweep takes a builder that is still at work.
        let work = async { then(builder.write(request).await?).await };
        let outcome =
            Deadline::minutes(EXPIRY.as_secs() / 60 - 30, "the builder").bound(work).await;
        task.step("deleting the builder");
        let cleaned =
            interrupt::clean_up(async || builder.remove(&PARTS).await).await.map_err(|error| {
                error
                    .context(format_args!(
                        "the server or key {} is left, and may be billed",
                        builder.name()
                    ))
                    .replace_hint(
                        "delete it in the console; `talosimg images prune` also does, once it is \
                         two hours old",
                    )
            });
        match (outcome, cleaned) {
            (Err(error), Err(leak)) => Err(error.and(leak)),
            (outcome, cleaned) => cleaned.and(outcome),
        }
    }

    fn name(&self) -> String {
        format!("talosimg-builder-{}", self.run)
    }

    async fn own(&self, collection: &str) -> Result<Vec<Named>> {
        self.api.list(collection, &[selector(&[(ROLE, "builder"), (RUN, &self.run)])]).await
    }

    /// Goes by the labels, so that it also finds what a lost reply made.
    async fn remove(&self, parts: &[(&str, &str)]) -> Result<()> {
        let mut problems = Problems::default();
        for (collection, _) in parts {
            for Named { id, .. } in problems.keep(self.own(collection).await).unwrap_or_default() {
                problems.keep(self.api.delete(&format!("{collection}/{id}")).await);
            }
        }
        problems.finish()
    }

    async fn create(
        &self,
        collection: &str,
        key: &str,
        mut body: serde_json::Value,
    ) -> Result<u64, ApiError> {
        (body["name"], body["labels"]) = (self.name().into(), json!(self.labels));
        let find = async || Ok(self.own(collection).await?.first().map(|made| made.id));
        let (id, reply) = self.api.create((collection, key), &body, find).await?;
        self.api.finish(&reply).await.map(|()| id)
    }

    async fn write(&self, request: BuildRequest<'_>) -> Result<u64> {
        let key = ThrowAwayKey::generate()?;
        let key_id =
            self.create("ssh_keys", "ssh_key", json!({"public_key": key.public()?})).await?;
        let server = self.order_server(&request).await?;
        let address = self.when_off(server).await?.public_net.ipv4;
        let address =
            address.ok_or_else(|| Error::failed("the builder has no public IPv4 address"))?;

        self.task.step("starting the rescue system");
        let act = async |action: &str, body| {
            self.api
                .change(Method::POST, &format!("servers/{server}/actions/{action}"), &body)
                .await
        };
        act("enable_rescue", json!({"type": "linux64", "ssh_keys": [key_id]})).await?;
        act("poweron", json!({})).await?;
        let address = SocketAddr::new(address.ip, request.rescue.port);
        rescue::write_disk(address, &key, &request.rescue.disk, request.payload, self.task).await?;
        act("poweroff", json!({})).await?;
        self.when_off(server).await.map(|_| server)
    }

    async fn order_server(&self, request: &BuildRequest<'_>) -> Result<u64> {
        let mut last = Error::failed("nothing was on offer");
        for Offer { server_type, location, disk, .. } in &request.offers {
            self.task.step(format_args!("creating a {server_type} builder in {location}"));
            // Without a key, Hetzner would e-mail the user a root password.
            let body = json!({
                "server_type": server_type,
                "location": location,
                "image": request.system_image.to_string(),
                "ssh_keys": [self.name()],
                "start_after_create": false,
                "public_net": {"enable_ipv4": true, "enable_ipv6": false},
            });
            match self.create("servers", "server", body).await {
                Ok(server) => {
                    if request.offers.first().is_some_and(|best| best.disk < *disk) {
                        progress::warn(format_args!(
                            "the smaller builders are sold out, so this snapshot will fit only \
                             servers with {disk} GB or more"
                        ));
                    }
                    return Ok(server);
                }
                Err(refusal) if refusal.is_no_capacity() => {
                    // If it was the action that failed, the server may exist.
                    self.remove(&PARTS[..1]).await?;
                    last = refusal.into();
                }
                Err(refusal) => return Err(refusal.into()),
            }
        }
        let tried =
            format!("none of {} server types and locations could be had", request.offers.len());
        Err(last.context(tried).hint("try again later"))
    }

    async fn when_off(&self, id: u64) -> Result<Server> {
        let mut stopped = deadline(10, "the builder to be off");
        loop {
            match self.api.get::<Server>(&format!("servers/{id}"), "server").await? {
                Some(server) if server.status == "off" && !server.locked => return Ok(server),
                Some(_) => stopped.pause().await?,
                None => return Err(Error::failed("the builder has disappeared")),
            }
        }
    }
}
