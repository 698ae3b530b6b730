//! Hetzner's rescue system: a real OpenSSH server, with a file as its disk.
//!
//! The server runs as an unprivileged user, so that no test can touch a real disk. nss_wrapper
//! makes the name root refer to that user.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use tempfile::TempDir;

use super::disk;

pub const PORT: u16 = 2222;
/// This one path leads to a different file for each server, because an SSH session starts in that
/// server's home folder.
pub const DISK: &str = "/proc/self/cwd/disk";
const CAPACITY: usize = 12 << 20;
const NOBODY: u32 = 65534;

pub struct Machine {
    pub ip: Ipv4Addr,
    home: TempDir,
    running: Option<(Arc<AtomicBool>, JoinHandle<()>)>,
}

fn user() -> (u32, u32) {
    match rustix::process::geteuid().as_raw() {
        0 => (NOBODY, NOBODY),
        uid => (uid, rustix::process::getegid().as_raw()),
    }
}

pub fn sshd() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    let wrapper = Command::new("true").env("LD_PRELOAD", "libnss_wrapper.so").output().ok()?;
    folders.map(|dir| dir.join("sshd")).find(|path| path.is_file() && wrapper.stderr.is_empty())
}

impl Machine {
    pub fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        Self { ip: super::server::own_loopback_address(), home, running: None }
    }

    /// The disk's contents. A new disk is full of non-zero bytes, as if another system had used it.
    pub fn disk(&self) -> Vec<u8> {
        fs::read(self.home.path().join("disk")).unwrap_or_else(|_| vec![0xA5; CAPACITY])
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.home.path().join(name).exists()
    }

    /// Starts the SSH server. `programs` are shell scripts that replace the rescue system's
    /// programs of the same name.
    pub fn boot(&mut self, authorized_keys: &str, programs: &[(&str, &str)]) {
        let (home, (uid, gid)) = (self.home.path().to_owned(), user());
        let write = |name: &str, text: &str| {
            fs::write(home.join(name), text).unwrap();
            fs::set_permissions(home.join(name), fs::Permissions::from_mode(0o700)).unwrap();
        };
        fs::write(home.join("disk"), self.disk()).unwrap();
        let at = home.display();
        write("authorized_keys", authorized_keys);
        write("passwd", &format!("root:*:{uid}:{gid}::{at}:/bin/sh\n"));
        write("group", &format!("root:*:{gid}:\n"));
        write("host_key", &host_key());
        let settings = "StrictModes no\nUsePAM no\nPasswordAuthentication no\nPermitRootLogin yes";
        let paths = format!("HostKey {at}/host_key\nAuthorizedKeysFile {at}/authorized_keys");
        write(
            "sshd_config",
            &format!("{settings}\n{paths}\nSetEnv PATH={at}:/usr/sbin:/usr/bin:/sbin:/bin\n"),
        );
        programs.iter().for_each(|(name, script)| write(name, &format!("#!/bin/sh\n{script}\n")));
        for path in
            fs::read_dir(&home).unwrap().map(|entry| entry.unwrap().path()).chain([home.clone()])
        {
            chown(path, Some(uid), Some(gid)).unwrap();
        }

        let listener = TcpListener::bind((self.ip, PORT)).unwrap();
        let stopping = Arc::new(AtomicBool::new(false));
        let stop = stopping.clone();
        let serve = move || {
            let session = |stream: TcpStream| {
                let mut command = Command::new(sshd().unwrap());
                command.args(["-i", "-e", "-f"]).arg(home.join("sshd_config")).uid(uid).gid(gid);
                command.env_clear().env("LD_PRELOAD", "libnss_wrapper.so");
                command
                    .env("NSS_WRAPPER_PASSWD", home.join("passwd"))
                    .env("NSS_WRAPPER_GROUP", home.join("group"));
                command
                    .stdin(OwnedFd::from(stream.try_clone().unwrap()))
                    .stdout(OwnedFd::from(stream));
                command.stderr(Stdio::null()).spawn().unwrap()
            };
            let incoming =
                listener.incoming().flatten().take_while(|_| !stop.load(Ordering::SeqCst));
            for mut child in incoming.map(session).collect::<Vec<Child>>() {
                child.kill().and_then(|()| child.wait()).ok();
            }
        };
        self.running = Some((stopping, thread::spawn(serve)));
    }

    pub fn power_off(&mut self) {
        if let Some((stopping, thread)) = self.running.take() {
            stopping.store(true, Ordering::SeqCst);
            TcpStream::connect(SocketAddr::from((self.ip, PORT))).ok();
            thread.join().ok();
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.power_off();
    }
}

fn host_key() -> String {
    use russh::keys::ssh_key::{LineEnding, PrivateKey, private::Ed25519Keypair};
    let seed = disk::random_bytes(&fastrand::u64(..).to_string(), 32).try_into().unwrap();
    PrivateKey::from(Ed25519Keypair::from_seed(&seed))
        .to_openssh(LineEnding::LF)
        .unwrap()
        .to_string()
}
