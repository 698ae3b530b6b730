//! `serve`: runs the boot server until it is stopped, and reloads it when the project changes.

use std::time::Duration;

use super::server;
use super::site::{Inputs, Site, SiteReader};
use crate::error::{Error, Kind, Result};
use crate::netboot::{Event, Server, SightingsFile};
use crate::{interrupt, watch};

/// After a failure that no edit caused, such as an outage of the Factory.
const RETRY_PAUSE: Duration = Duration::from_secs(60);

pub enum Notice<'a> {
    Listening,
    Reloaded,
    /// The server goes on with what it had.
    NotReloaded(&'a Error),
    Event(&'a Event),
}

/// `open` reads the project. It is told whether this is the first time. `serve` returns only with a
/// failure.
pub async fn serve(
    open: impl Fn(bool) -> Result<Inputs>,
    sightings: &SightingsFile,
    tell: impl Fn(&Server, Notice) -> Result<()>,
) -> Result<()> {
    let mut reader = SiteReader::default();
    watch::begin();
    let (mut site, config, ports) = Box::pin(reader.read(open(true)?)).await?;
    let server =
        Server::start(ports.ok_or_else(|| Error::failed("the server has no ports"))?, config)?;
    tell(&server, Notice::Listening)?;
    let serve_sites = async {
        loop {
            let relay =
                server::relay(&server, site.state(), |event| tell(&server, Notice::Event(event)));
            let work = async { tokio::try_join!(relay, site.watch_arrivals(&server)).map(drop) };
            let next = tokio::select! {
                outcome = work => return outcome,
                next = reload(&open, &mut reader, &server, &tell) => next?,
            };
            site = next;
            tell(&server, Notice::Reloaded)?;
        }
    };
    tokio::try_join!(serve_sites, server::save_sightings(&server, sightings)).map(drop)
}

/// Waits until the project has changed to one that can be served, and gives that to the server.
async fn reload(
    open: &impl Fn(bool) -> Result<Inputs>,
    reader: &mut SiteReader,
    server: &Server,
    tell: &impl Fn(&Server, Notice) -> Result<()>,
) -> Result<Site> {
    let mut retries = false;
    loop {
        tokio::select! {
            () = watch::edited() => {}
            () = interrupt::reload_requested() => {}
            () = tokio::time::sleep(RETRY_PAUSE), if retries => {}
        }
        watch::begin();
        let read = async {
            reader.mark_reloading(true)?;
            Box::pin(reader.read(open(false)?)).await
        };
        match read.await {
            Ok((site, config, _)) => {
                server.reload(config);
                return site.record_served().map(|()| site);
            }
            Err(error) => {
                retries = error.kind == Kind::Failed;
                reader.mark_reloading(false).ok();
                server.record_reload(Some(&error));
                tell(server, Notice::NotReloaded(&error))?;
            }
        }
    }
}
