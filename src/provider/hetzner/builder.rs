//! The builder: a temporary server whose disk becomes a snapshot.
//!
//! Hetzner has no API to upload an image. So we write the image to the disk of a server, and take a
//! snapshot of that disk.

use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;
use serde_json::json;
use time::OffsetDateTime;

use super::account::{ROLE, ResourceSummary, selector};
use super::api::{Api, ApiError, deadline};
use super::catalogue::Offer;
use super::keys::RescueSpec;
use super::rescue::{self, EphemeralKey};
use crate::deadline::Deadline;
use crate::error::{Error, Problems, Result};
use crate::http::Method;
use crate::image::build::Payload;
use crate::interrupt::{self, PendingCleanup};
use crate::progress::{self, Task};
use crate::provider::{EXPIRY, Labels};

/// The label with the random id that tells one builder from another.
const RUN: &str = "talosimg/run";
/// The label with the Unix time after which any run may delete the builder.
pub const EXPIRES: &str = "talosimg/expires";
/// The resources that make up a builder, in the order in which to delete them. Each entry has the
/// API's collection, and the kind that users see.
pub const RESOURCE_KINDS: [(&str, &str); 2] = [("servers", "server"), ("ssh_keys", "key")];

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
    run_id: String,
    labels: Labels,
    task: &'a Task,
}

/// The image to write, and the choices for the builder that writes it.
pub struct BuildRequest<'a> {
    pub offers: Vec<Offer>,
    /// Hetzner requires an image for a new server, although the builder never boots it.
    pub system_image: u64,
    pub rescue: &'a RescueSpec,
    pub payload: &'a Payload,
}

impl<'a> Builder<'a> {
    /// Creates a builder, writes the image to its disk and turns it off. It then calls `then` with
    /// the server's id. Whatever happens, it deletes the server and its SSH key afterwards.
    pub async fn with_written_disk<T>(
        api: &'a Api,
        request: BuildRequest<'_>,
        task: &'a Task,
        then: impl AsyncFnOnce(u64) -> Result<T>,
    ) -> Result<T> {
        let run_id = format!("{:016x}", fastrand::u64(..));
        let expires = (OffsetDateTime::now_utc() + EXPIRY).unix_timestamp().to_string();
        let labels = [(ROLE, "builder"), (RUN, &run_id), (EXPIRES, &expires)]
            .map(|(key, value)| (key.into(), value.into()));
        let builder = Self { api, labels: labels.into(), run_id, task };
        let _pending_cleanup =
            PendingCleanup::new(format!("the Hetzner server and SSH key {}", builder.name()));

        // Give up 30 minutes before the expiry, so that no other run deletes a builder that is
        // still in use.
        let work = async { then(builder.create_and_write(request).await?).await };
        let outcome =
            Deadline::minutes(EXPIRY.as_secs() / 60 - 30, "the builder").bound(work).await;
        task.step("deleting the builder");
        let cleaned = interrupt::clean_up(async || builder.delete(&RESOURCE_KINDS).await)
            .await
            .map_err(|error| {
                error
                    .context(format_args!(
                        "could not delete the server or SSH key {}, which may still be billed",
                        builder.name()
                    ))
                    .replace_hint(
                        "delete it in Hetzner's console, or run `talosimg images prune` once it is \
                         two hours old",
                    )
            });
        match (outcome, cleaned) {
            (Err(error), Err(cleanup_error)) => Err(error.and(cleanup_error)),
            (outcome, cleaned) => cleaned.and(outcome),
        }
    }

    fn name(&self) -> String {
        format!("talosimg-builder-{}", self.run_id)
    }

    async fn list_own(&self, collection: &str) -> Result<Vec<ResourceSummary>> {
        self.api.list(collection, &[selector(&[(ROLE, "builder"), (RUN, &self.run_id)])]).await
    }

    /// Finds the resources by their labels and not by id, so that it also deletes one whose
    /// creation succeeded but whose reply was lost.
    async fn delete(&self, kinds: &[(&str, &str)]) -> Result<()> {
        let mut problems = Problems::default();
        for (collection, _) in kinds {
            for ResourceSummary { id, .. } in
                problems.keep(self.list_own(collection).await).unwrap_or_default()
            {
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
        let find =
            async || Ok(self.list_own(collection).await?.first().map(|resource| resource.id));
        let (id, reply) = self.api.create((collection, key), &body, find).await?;
        self.api.wait_for(&reply).await.map(|()| id)
    }

    /// Returns the id of a server that is off and has the image on its disk.
    async fn create_and_write(&self, request: BuildRequest<'_>) -> Result<u64> {
        let key = EphemeralKey::generate()?;
        let key_id =
            self.create("ssh_keys", "ssh_key", json!({"public_key": key.public()?})).await?;
        let server = self.create_server(&request).await?;
        let address = self.wait_until_off(server).await?.public_net.ipv4;
        let address =
            address.ok_or_else(|| Error::failed("the builder has no public IPv4 address"))?;

        self.task.step("starting the rescue system");
        let run_action = async |action: &str, body| {
            self.api
                .change(Method::POST, &format!("servers/{server}/actions/{action}"), &body)
                .await
        };
        run_action("enable_rescue", json!({"type": "linux64", "ssh_keys": [key_id]})).await?;
        run_action("poweron", json!({})).await?;
        let address = SocketAddr::new(address.ip, request.rescue.port);
        rescue::write_disk(address, &key, &request.rescue.disk, request.payload, self.task).await?;
        run_action("poweroff", json!({})).await?;
        self.wait_until_off(server).await.map(|_| server)
    }

    /// Tries the offers in order, until Hetzner has capacity for one.
    async fn create_server(&self, request: &BuildRequest<'_>) -> Result<u64> {
        let mut last_error = Error::failed("Hetzner offers no suitable server type");
        for Offer { server_type, location, disk, .. } in &request.offers {
            self.task.step(format_args!("creating a {server_type} builder in {location}"));
            // Without an SSH key, Hetzner would email the user a root password.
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
                Err(error) if error.is_no_capacity() => {
                    // The server may exist, if Hetzner accepted the request and its action then
                    // failed.
                    self.delete(&RESOURCE_KINDS[..1]).await?;
                    last_error = error.into();
                }
                Err(error) => return Err(error.into()),
            }
        }
        let tried =
            format!("none of {} server types and locations is available", request.offers.len());
        Err(last_error.context(tried).hint("try again later"))
    }

    async fn wait_until_off(&self, id: u64) -> Result<Server> {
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
