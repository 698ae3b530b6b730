//! The environment of a flow: an empty folder, a stand-in Factory and a LAN. Each command is
//! printed before it runs.

use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::lab::cloud::{Cloud, Variables};
use crate::lab::factory::Factory;
use crate::lab::talos::{Kubernetes, Lan, Node};

pub fn start_factory() -> Factory {
    let factory = Factory::start();
    factory.add_current_versions();
    factory
}

/// A machine that is off, and that will boot the newest Talos into maintenance mode.
pub fn blank_machine(lan: &Lan) -> Arc<Node> {
    let node = lan.machine();
    node.machine().version = "v1.14.7".into();
    node
}

/// With this variable set, the program acts as talosimg, so that no second binary has to be built.
pub const AS_TALOSIMG: &str = "REHEARSE_AS_TALOSIMG";

pub type AnyResult<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub struct Workspace {
    pub lan: Arc<Lan>,
    env: Variables,
    kubernetes: Kubernetes,
    factory: Factory,
    dir: TempDir,
}

/// A command that runs beside the flow. It is ended when it is dropped.
pub struct Background(Child);

impl Drop for Background {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|dir| dir.join(program).is_file())
}

impl Workspace {
    pub fn new(wants_real_api: bool) -> AnyResult<Self> {
        println!(
            "The nodes, clouds and Image Factory are stand-ins on loopback. \
             No real Talos runs here."
        );
        let (kubernetes, remark) = match is_installed("etcd") && is_installed("kube-apiserver") {
            _ if !wants_real_api => (Kubernetes::StandIn, "are stand-ins too"),
            true => (Kubernetes::Real, "are the real ones"),
            false => (Kubernetes::StandIn, "are not installed, so they are stand-ins too"),
        };
        println!("etcd and kube-apiserver {remark}.");
        Ok(Self {
            lan: Lan::new(kubernetes).into(),
            env: Vec::new(),
            kubernetes,
            factory: start_factory(),
            dir: tempfile::tempdir()?,
        })
    }

    /// Gives talosimg the address and credentials of a stand-in cloud.
    pub fn connect(&mut self, cloud: &impl Cloud) -> AnyResult {
        self.env.extend(cloud.variables());
        cloud.files().iter().try_for_each(|(name, text)| self.write(name, text))
    }

    pub fn set_env(&mut self, name: &'static str, value: &str) {
        self.env.push((name, value.into()));
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.dir.path().join(name).exists()
    }

    /// The stand-in machines have iPXE in their ROMs, so these files need only the right headers.
    pub fn write_stand_in_ipxe(&self) -> AnyResult {
        self.write("undionly.kpxe", "stand-in")?;
        let header = [&b"MZ"[..], &[0; 58], &[64, 0, 0, 0], b"PE\0\0\x64\x86"].concat();
        Ok(std::fs::write(self.dir.path().join("snponly.efi"), header)?)
    }

    pub fn write_project(&self, text: &str) -> AnyResult {
        println!("\n$ cat talosimg.yaml\n{}", text.trim_end());
        Ok(std::fs::write(self.dir.path().join("talosimg.yaml"), text)?)
    }

    fn write(&self, name: &str, text: &str) -> AnyResult {
        Ok(std::fs::write(self.dir.path().join(name), text)?)
    }

    pub fn edit_project(&self, from: &str, to: &str) -> AnyResult {
        println!("\n$ sed -i 's/{from}/{to}/' talosimg.yaml");
        let text = std::fs::read_to_string(self.dir.path().join("talosimg.yaml"))?;
        self.write("talosimg.yaml", &text.replace(from, to))
    }

    pub fn talosimg(&self, arguments: &str) -> AnyResult<Duration> {
        self.run("talosimg", Command::new(std::env::current_exe()?), arguments)
    }

    /// Runs kubectl if the API server is a real one and kubectl is installed. Otherwise does
    /// nothing.
    pub fn kubectl(&self, arguments: &str) -> AnyResult {
        if self.kubernetes == Kubernetes::Real && is_installed("kubectl") {
            self.run(
                "kubectl",
                Command::new("kubectl"),
                &format!("--kubeconfig .talosimg/kubeconfig {arguments}"),
            )?;
        }
        Ok(())
    }

    pub fn start_talosimg(&self, arguments: &str) -> AnyResult<Background> {
        println!("\n$ talosimg {arguments} &");
        // Its live table would share the terminal with the other commands.
        let mut command = self.prepared(Command::new(std::env::current_exe()?), arguments);
        Ok(Background(command.env_remove("TERM").spawn()?))
    }

    fn prepared(&self, mut command: Command, arguments: &str) -> Command {
        let kept = std::env::vars_os()
            .filter(|(name, _)| ["PATH", "TERM", "NO_COLOR"].iter().any(|kept| name == kept));
        command.args(arguments.split(' ')).current_dir(&self.dir).env_clear().envs(kept);
        command
            .envs(self.env.clone())
            .env(AS_TALOSIMG, "1")
            .env("HOME", self.dir.path())
            .env("TALOSIMG_FACTORY_URL", self.factory.url());
        command
    }

    fn run(&self, name: &str, command: Command, arguments: &str) -> AnyResult<Duration> {
        println!("\n$ {name} {arguments}");
        let started = Instant::now();
        match self.prepared(command, arguments).status()? {
            status if status.success() => Ok(started.elapsed()),
            status => Err(format!("{name} {arguments} ended with {status}").into()),
        }
    }

    pub fn expect_one_cluster(&self) -> AnyResult {
        match self.lan.bootstraps() {
            1 => Ok(()),
            count => Err(format!("{count} clusters were bootstrapped").into()),
        }
    }
}

pub fn expect(condition: bool, failure: &str) -> AnyResult {
    condition.then_some(()).ok_or_else(|| failure.into())
}
