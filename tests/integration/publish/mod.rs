//! Publishing, listing and pruning.

mod clouds_yaml;
mod every_call;
mod hangup;
mod hetzner;
mod openstack;
mod proxmox;
mod released;
mod together;

use serde_json::Value;
use std::io::{BufRead, BufReader};

use crate::lab::hetzner::{Hetzner, TOKEN};
use crate::lab::openstack::{OpenStack, PASSWORD};
use crate::lab::proxmox::{self as pve, Proxmox};
use crate::lab::rescue;
use crate::lab::server::Server;
use crate::sandbox::{Run, Sandbox, skip, text};

/// Each of these starts a cloud, and gives the sandbox its credentials.
impl Sandbox {
    pub fn with_hetzner(&mut self) -> Option<Hetzner> {
        if rescue::sshd().is_none() {
            skip("sshd and nss_wrapper");
            return None;
        }
        let hetzner = Hetzner::start();
        self.set_env("HCLOUD_ENDPOINT", format!("{}/v1", hetzner.url()));
        self.set_env("HCLOUD_TOKEN", TOKEN);
        let target = format!(
            "{{type: hetzner, rescue: {{port: {}, disk: {}}}}}",
            rescue::PORT,
            rescue::DISK
        );
        self.write(
            "talosimg.yaml",
            format!("version: 1\ntalos: v1.12.6\ntargets:\n  hcloud: {target}\n"),
        );
        Some(hetzner)
    }

    pub fn with_proxmox(&mut self) -> Proxmox {
        let proxmox = Proxmox::start();
        self.set_env("PROXMOX_VE_ENDPOINT", format!("{}/", proxmox.url()));
        self.set_env("PROXMOX_VE_API_TOKEN", pve::TOKEN);
        self.write("ca.pem", &proxmox.ca);
        proxmox
    }

    /// It has the empty schematic to import, and serves until its input closes.
    pub fn with_fakepve(&mut self) -> Option<std::process::Child> {
        self.has_python_module("fakepve").then_some(())?;
        let file = format!("talosimg-v1.12.6-amd64-{}-1048576.qcow2", crate::sandbox::EMPTY_ID);
        let mut server = self
            .peer("fakepve_server.py")
            .arg(&file)
            .stdin(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        self.set_env("PROXMOX_VE_ENDPOINT", url);
        self.set_env("PROXMOX_VE_API_TOKEN", "root@pam!lab=secret");
        Some(server)
    }

    fn with_openstack(&mut self) -> Option<OpenStack> {
        let Some(openstack) = OpenStack::new_project() else {
            skip("the OpenStack lab, which tests/run starts");
            return None;
        };
        let cloud = |name: &str, url: String| {
            let who =
                format!("username: {0}, project_name: {0}, password: {PASSWORD}", openstack.name);
            let domains = "user_domain_name: Default, project_domain_name: Default";
            format!(
                "  {name}:\n    region_name: RegionOne\n    auth: {{auth_url: '{url}', {who}, {domains}}}\n"
            )
        };
        // The official client would read the bare password as a number.
        let direct = cloud("direct", openstack.direct_auth_url())
            .replace(&format!(": {PASSWORD}"), &format!(": '{PASSWORD}'"));
        self.write(
            ".config/openstack/clouds.yaml",
            format!("clouds:\n{}{direct}", cloud("lab", openstack.auth_url())),
        );
        self.set_env("OS_CLOUD", "lab");
        Some(openstack)
    }

    /// The Factory's file for a row of `publish`'s output.
    fn image_of(&self, row: &Value, platform: &str, format: &str) -> Vec<u8> {
        let [schematic, talos, arch] =
            ["schematic", "talos", "arch"].map(|field| text(&row[field]));
        self.factory.asset(&format!("/image/{schematic}/{talos}/{platform}-{arch}.{format}"))
    }

    /// Publishes again as a new CI machine would, and checks that all it does is read.
    fn assert_rerun_only_reads(&self, arguments: &str, cloud: &Server) {
        self.forget_cache();
        drop((self.factory.take_log(), cloud.take_log()));
        let rows = self.publish(arguments);
        assert!(
            !rows.is_empty() && rows.iter().all(|row| row["status"] == "unchanged"),
            "{rows:?}"
        );
        assert_eq!(self.factory.count("/image/"), 0);
        for call in [self.factory.take_log(), cloud.take_log()].concat() {
            assert!(call.method == "GET" || call.path.ends_with("/auth/tokens"), "{}", call.line());
        }
    }

    /// Returns the operations that `script` checked against `description`.
    pub fn check_exchanges(
        &self,
        script: &str,
        description: &std::path::Path,
        cloud: &Server,
    ) -> String {
        self.write("exchanges.json", cloud.exchanges().to_string());
        Run::from(self.peer(script).arg(description).arg("exchanges.json").output().unwrap())
            .succeeds()
            .stdout
    }
}
