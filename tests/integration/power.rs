//! The command `power`, against real sushy-tools, real OpenIPMI, and a stand-in with vendors' quirks.

use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};

use crate::lab::redfish::{Bmc, PASSWORD, Quirk};
use crate::lab::server::own_loopback_address;
use crate::sandbox::{Sandbox, columns, installed, wait_until};

const MAC: &str = "52:54:00:00:00:01";

/// A third-party server. It is ended when it is dropped.
pub struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

impl Sandbox {
    fn write_power(&self, pool: &str, node: &str) {
        self.write(
            "talosimg.yaml",
            format!(
                "version: 1\ntalos: v1.12.6\ntargets: {{lan: {{type: pxe}}}}\ncluster:\n  name: lab\n  pools:\n    cp:\n      \
                 role: controlplane\n      installDisk: /dev/sda\n      power: {{{pool}}}\n      nodes:\n        \
                 cp-1: {{mac: '{MAC}', address: 127.0.0.11, power: {{{node}}}}}\n"
            ),
        );
    }

    fn power(&self, arguments: &str) -> String {
        let report =
            self.run(&format!("power {arguments} --json")).succeeds().never_says(PASSWORD).json();
        columns(report["nodes"].as_array().unwrap(), "power").concat()
    }

    fn start_daemon(&self, program: &str, arguments: &str) -> Daemon {
        let mut command = self.program(program);
        Daemon(
            command
                .args(arguments.split(' '))
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// Starts OpenIPMI's simulator on port 6230. It logs each change to `chassis.log`, and runs
    /// `on_power` in the background when it is switched on.
    pub fn start_ipmi_sim(&self, ip: Ipv4Addr, on_power: &str) -> Daemon {
        let script = format!(
            "#!/bin/bash\ncd '{}'\n[[ $1 == get ]] && {{ [[ $2 == boot ]] && echo boot:default || echo \"power:$(cat power)\"; exit; }}\n\
             echo \"$*\" >>chassis.log\n[[ $2 != power ]] || echo \"$3\" >power\n\
             [[ $* != 'set power 1' ]] || {{ {on_power}; }} >console.log 2>&1 &\n",
            self.path("").display()
        );
        self.write("chassis", script);
        self.write("power", "0");
        std::fs::set_permissions(self.path("chassis"), PermissionsExt::from_mode(0o755)).unwrap();
        let access = ["callback", "user", "operator", "admin"]
            .map(|level| format!("allowed_auths_{level} md5\n"))
            .concat();
        self.write(
            "lan.conf",
            format!(
                "name \"lab\"\nset_working_mc 0x20\nstartlan 1\naddr {ip} 6230\npriv_limit admin\n{access}\
                 guid a123456789abcdefa123456789abcdef\nendlan\nchassis_control \"{}\"\n\
                 user 2 true \"admin\" \"{PASSWORD}\" admin 10 md5\n",
                self.path("chassis").display()
            ),
        );
        self.write("lab.emu", "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n");
        self.write("state/.keep", "");
        let daemon = self.start_daemon("ipmi_sim", "-n -c lan.conf -f lab.emu -s state");
        let entry = format!("{:08X}:{:04X}", u32::from_ne_bytes(ip.octets()), 6230);
        wait_until("ipmi_sim listens", || {
            std::fs::read_to_string("/proc/net/udp").unwrap().contains(&entry)
        });
        daemon
    }
}

fn with_password() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set_env("TALOSIMG_BMC_PASSWORD", PASSWORD);
    sandbox
}

const REDFISH: &str = "type: redfish, username: admin";

#[test]
fn a_running_machine_is_stopped_only_with_consent() {
    let (sandbox, bmc) = (with_password(), Bmc::start(&[]));
    sandbox.write_power(REDFISH, &bmc.keys());
    assert_eq!(
        ["status", "cycle cp-1", "on cp-1", "status cp-1"].map(|line| sandbox.power(line)),
        ["off", "on", "on", "on"]
    );
    for verb in ["off", "cycle"] {
        sandbox.run(&format!("power {verb} cp-1")).exits(2).says("no drain").says("add --yes");
    }
    assert_eq!(
        ["cycle --netboot -y cp-1", "off -y cp-1", "off cp-1"].map(|line| sandbox.power(line)),
        ["on", "off", "off"]
    );
    assert_eq!(bmc.state().resets, ["On", "ForceRestart Pxe", "ForceOff"]);
}

#[test]
fn each_vendors_quirk_still_gives_one_network_boot() {
    use Quirk::{FutureState, NeedsEtag, NeedsMode, NoForceRestart, RefusesMode, TwoSystems};
    let sandbox = with_password();
    for (quirks, keys, reset) in [
        (&[NeedsMode][..], "", "ForceRestart Pxe Legacy"),
        (&[NeedsMode], ", firmware: uefi", "ForceRestart Pxe UEFI"),
        (&[RefusesMode], ", firmware: uefi", "ForceRestart Pxe"),
        (&[NeedsEtag, NoForceRestart], "", "PowerCycle Pxe"),
        (&[FutureState, NeedsMode], "", "ForceRestart Pxe Legacy"),
        (&[TwoSystems], ", system: Self", "ForceRestart Pxe"),
    ] {
        let bmc = Bmc::start(quirks);
        bmc.state().is_on = true;
        sandbox.write_power(REDFISH, &(bmc.keys() + keys));
        sandbox.power("cycle --netboot -y cp-1");
        assert_eq!(bmc.state().resets, [reset], "{quirks:?}");
    }
    let bmc = Bmc::start(&[NeedsMode, RefusesMode]);
    sandbox.write_power(REDFISH, &bmc.keys());
    sandbox.run("power on --netboot cp-1").exits(1).says("BootSourceOverrideMode is wrong");
    assert_eq!(bmc.state().resets, [""; 0]);
}

#[test]
fn the_password_goes_only_to_a_trusted_bmc() {
    if !installed(&["sops", "age-keygen"]) {
        return;
    }
    let (mut sandbox, bmc) = (Sandbox::new(), Bmc::start(&[]));
    let address = format!("address: '{}'", bmc.address());
    sandbox.write_power(REDFISH, &address);
    sandbox.run("power status").exits(2).says("TALOSIMG_BMC_PASSWORD is not set");
    sandbox.set_env("TALOSIMG_BMC_PASSWORD", "wrong");
    sandbox.run("power status").exits(1).says(&bmc.fingerprint).says("`fingerprint:`");
    assert_eq!(bmc.count(""), 0);

    sandbox.write("ca.pem", &bmc.ca);
    sandbox.write_power(&format!("{REDFISH}, ca: ca.pem"), &address);
    sandbox.run("power status").exits(1).says("check the user and the password");
    sandbox.write("bmc.yaml", format!("password: other\ncp-1: {PASSWORD}\n"));
    sandbox.shell("age-keygen -o key; sops -e -i --age $(age-keygen -y key) bmc.yaml").succeeds();
    sandbox.set_env("SOPS_AGE_KEY_FILE", sandbox.path("key").display());
    sandbox.write_power(&format!("{REDFISH}, ca: ca.pem, passwordFile: bmc.yaml"), &address);
    assert_eq!(sandbox.power("status -v"), "off");

    sandbox.write("bmc.yaml", format!("password: {PASSWORD}\ncp-1: {{password: other}}\n"));
    sandbox.run("power status").exits(2).says("has no password for this node");
}

#[test]
fn keys_that_cannot_work_are_refused_offline() {
    let sandbox = with_password();
    for (pool, node, phrase) in [
        ("", "address: bmc", "has no `type`"),
        (REDFISH, "", "has no `address`"),
        ("type: ipmi", "address: bmc", "has no `username`"),
        (
            "type: ipmi, username: a",
            "address: bmc, ca: ca.pem",
            "`ca`, which its type does not use",
        ),
        (REDFISH, "address: 'https://admin:hunter2@bmc'", "no user or password in it"),
        (REDFISH, "address: 'https://bmc/redfish/v1/Systems/2'", "give its id as `system`"),
        (REDFISH, "address: bmc, passwordEnv: $PW", "only the variable's name"),
        (REDFISH, "type: wol, address: everywhere", "not a broadcast address"),
    ] {
        sandbox.write_power(pool, node);
        sandbox.run("validate").exits(2).says(phrase);
    }
    sandbox.write_power(&format!("{REDFISH}, address: bmc"), "");
    sandbox.edit_project(
        "      nodes:\n",
        "      nodes:\n        cp-2: {mac: '52:54:00:00:00:02', address: 127.0.0.12}\n",
    );
    sandbox.run("power off -y cp-1").exits(2).says("its BMC is also that of cp-1");
}

#[test]
fn wake_on_lan_sends_the_magic_packet_and_can_only_switch_on() {
    let (sandbox, socket) = (Sandbox::new(), UdpSocket::bind((own_loopback_address(), 0)).unwrap());
    sandbox.write_power("type: wol", &format!("address: '{}'", socket.local_addr().unwrap()));
    assert_eq!(sandbox.power("on cp-1"), "unknown");
    assert_eq!(
        crate::lab::pxe::receive(&socket).0,
        [vec![0xff; 6], [0x52, 0x54, 0, 0, 0, 1].repeat(16)].concat()
    );
    sandbox.run("power off -y cp-1").exits(2).says("can only switch a machine on");
}

#[test]
fn sushy_tools_is_switched_on_for_a_network_boot() {
    if !installed(&["sushy-emulator"]) {
        return;
    }
    let (sandbox, ip) = (with_password(), own_loopback_address());
    let state = sandbox.path("state");
    sandbox.write("sushy.conf", format!("SUSHY_EMULATOR_STATE_DIR = '{}'\n", state.display()));
    let config = sandbox.path("sushy.conf");
    let _sushy = sandbox.start_daemon(
        "sushy-emulator",
        &format!("--fake -i {ip} -p 8000 --config {}", config.display()),
    );
    wait_until("sushy listens", || TcpStream::connect((ip, 8000)).is_ok());
    sandbox.write_power(REDFISH, &format!("address: 'http://{ip}:8000'"));
    assert_eq!(["status", "on --netboot cp-1"].map(|line| sandbox.power(line)), ["off", "on"]);
    let get = |path: &str| {
        serde_json::from_slice::<serde_json::Value>(
            &crate::lab::pxe::get(&format!("http://{ip}:8000{path}")).ok(),
        )
        .unwrap()
    };
    let system = get(get("/redfish/v1/Systems")["Members"][0]["@odata.id"].as_str().unwrap());
    assert_eq!([&system["PowerState"], &system["Boot"]["BootSourceOverrideTarget"]], ["On", "Pxe"]);
    assert_eq!(sandbox.power("off -y cp-1"), "off");
}

#[test]
fn ipmitool_drives_openipmis_simulator() {
    if !installed(&["ipmi_sim", "ipmitool"]) {
        return;
    }
    let (mut sandbox, ip) = (with_password(), own_loopback_address());
    let _bmc = sandbox.start_ipmi_sim(ip, "true");
    sandbox.write_power(
        "type: ipmi, username: admin, cipherSuite: 3",
        &format!("address: '{ip}:6230'"),
    );
    assert_eq!(
        ["status -v", "cycle --netboot cp-1", "off -y cp-1"].map(|line| sandbox.power(line)),
        ["off", "on", "off"]
    );
    assert_eq!(sandbox.text("chassis.log"), "set boot pxe\nset power 1\nset power 0\n");
    sandbox.set_env("TALOSIMG_BMC_PASSWORD", "wrong");
    sandbox.run("power on cp-1").exits(1).says("check the address, the user and the password");
}
