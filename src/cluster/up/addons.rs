//! Installing the add-ons once the API answers.

use super::Run;
use super::watch::LONGEST_PAUSE;
use crate::cluster::access::Access;
use crate::cluster::addons::Installer;
use crate::deadline::Deadline;
use crate::error::Result;

impl Run<'_> {
    pub(super) async fn install_addons(&self, access: &Access, early: bool) -> Result<()> {
        let kubernetes = &self.observer.kubernetes;
        let (context, cluster_id) = (
            format!("admin@{}", self.blueprint.cluster.name),
            self.blueprint.credentials.secrets.cluster_id(),
        );
        let installer = Installer {
            kubernetes,
            kubeconfig: &access.kubeconfig,
            context: &context,
            cluster_id: &cluster_id,
        };
        for release in self.releases.iter().filter(|release| release.is_early == early) {
            let mut deadline =
                Deadline::after(self.options.timeout, "").longest_pause(LONGEST_PAUSE);
            let host = loop {
                match kubernetes.ready().await {
                    Ok(host) => break host,
                    Err(error) => {
                        deadline.waiting_for =
                            format!("the Kubernetes API, for the add-ons; last seen: {error}")
                    }
                }
                deadline.pause().await?;
            };
            access.write_kubeconfig(&host)?;
            installer.install(release).await?;
        }
        Ok(())
    }
}
