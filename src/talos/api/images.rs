//! The calls that pull container images, and that upgrade Talos.

use std::collections::VecDeque;

use prost::Message;
use tonic::Code;

use super::connection::{LONG_DEADLINE, decode};
use super::messages::{self, Containerd, ImageSource, InstallerProgress, InstallerReply};
use super::{ApiError, Connection};
use crate::model::Minor;

/// The first Talos with the image and lifecycle services. The older calls are gone from 1.18.
pub const LIFECYCLE_SINCE: Minor = Minor(1, 13);
/// How many of a failed installer's last lines an error shows.
const SHOWN_LINES: usize = 5;

/// Who runs an image. Each has its own namespace in containerd.
#[derive(Clone, Copy)]
pub enum ImageUser {
    Talos = 1,
    Kubernetes = 2,
}

impl ImageUser {
    /// Both are in the containerd that stores its images on disk. The other one keeps them in memory.
    fn containerd(self) -> Option<Containerd> {
        Some(Containerd { driver: messages::DRIVER_CRI, namespace: self as i32 })
    }
}

impl Connection {
    /// `talos` is the version that the node runs.
    pub async fn pull(&self, image: &str, user: ImageUser, talos: Minor) -> Result<(), ApiError> {
        if talos < LIFECYCLE_SINCE {
            let request = messages::OldPullRequest { namespace: user as i32, image: image.into() };
            let method = "/machine.MachineService/ImagePull";
            return self
                .unary::<messages::Acknowledgements>(method, request, LONG_DEADLINE)
                .await
                .map(drop);
        }
        let request = messages::PullRequest { containerd: user.containerd(), image: image.into() };
        self.stream(
            "/machine.ImageService/Pull",
            request.encode_to_vec(),
            LONG_DEADLINE,
            &mut |_| Ok(()),
        )
        .await
    }

    /// Runs an installer that has been pulled. It writes the system for the next boot, and does not
    /// disturb the running one.
    pub async fn run_installer(&self, installer: &str) -> Result<(), ApiError> {
        let request = messages::InstallerRequest {
            containerd: ImageUser::Talos.containerd(),
            source: Some(ImageSource { image: installer.into() }),
        };
        let (mut last_lines, mut exit_code) = (VecDeque::new(), None);
        let mut receive = |message| {
            let InstallerProgress { output, exit_code: code } =
                decode::<InstallerReply>(message)?.progress.unwrap_or_default();
            last_lines
                .extend(output.lines().filter(|line| !line.trim().is_empty()).map(String::from));
            last_lines.drain(..last_lines.len().saturating_sub(SHOWN_LINES));
            exit_code = exit_code.or(code);
            Ok(())
        };
        let method = "/machine.LifecycleService/Upgrade";
        self.stream(method, request.encode_to_vec(), LONG_DEADLINE, &mut receive).await?;
        // The call itself succeeds even if the installer has failed.
        match exit_code {
            Some(0) => Ok(()),
            Some(code) => Err(ApiError::Refused(
                Code::Unknown,
                format!("the installer exited with {code}:\n{}", Vec::from(last_lines).join("\n")),
            )),
            None => Err(ApiError::malformed("it has no exit code of the installer")),
        }
    }

    /// Starts an upgrade on a Talos before 1.13. The node pulls the installer before it answers. It
    /// then drains, installs and reboots by itself.
    pub async fn upgrade(&self, installer: &str, preserve: bool) -> Result<(), ApiError> {
        let request = messages::UpgradeRequest { image: installer.into(), preserve };
        self.unary::<messages::Acknowledgements>(
            "/machine.MachineService/Upgrade",
            request,
            LONG_DEADLINE,
        )
        .await
        .map(drop)
    }
}
