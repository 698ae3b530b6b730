//! Installing the add-ons once the API answers.

use super::Run;
use super::client_configs::ClientConfigs;
use super::wait::LONGEST_PAUSE;
use crate::cluster::desired::addons::Installer;
use crate::deadline::Deadline;
use crate::error::{Kind, Result};

impl Run<'_> {
    pub(super) async fn install_addons(&self, access: &ClientConfigs, early: bool) -> Result<()> {
        let kubernetes = &self.observer.kubernetes;
        let (context, cluster_id) = (
            format!("admin@{}", self.desired.cluster.name),
            self.desired.secrets_file.secrets.cluster_id(),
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
            loop {
                let last = match kubernetes.ready().await {
                    Ok(host) => {
                        access.write_kubeconfig(&host)?;
                        match installer.install(release).await {
                            // Talos restarts the API server whenever it reissues its certificates.
                            Err(error)
                                if error.kind == Kind::Failed
                                    && !kubernetes.is_ready_at(&host).await =>
                            {
                                error
                            }
                            installed => break installed?,
                        }
                    }
                    Err(error) => error,
                };
                deadline.waiting_for =
                    format!("the Kubernetes API, for the add-ons; last seen: {last}");
                deadline.pause().await?;
            }
        }
        Ok(())
    }
}
