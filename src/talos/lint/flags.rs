//! Checks for flags and settings that Talos reserves for itself.

use std::ops::Range;

use super::{Finding, Subject, refusal};

struct Component {
    name: &'static str,
    section: [&'static str; 2],
    /// The path of the boolean that disables the component. Empty if there is none.
    off: &'static [&'static str],
    /// Each entry has a range of minor versions of Talos 1, and the flags that those versions
    /// reserve.
    denied: &'static [(Range<u64>, &'static str)],
}

const ALWAYS: Range<u64> = 0..u64::MAX;
const COMPONENTS: [Component; 6] = [
    Component {
        name: "the kubelet",
        section: ["machine", "kubelet"],
        off: &[],
        denied: &[(
            ALWAYS,
            "bootstrap-kubeconfig cert-dir config container-runtime container-runtime-endpoint \
             kubeconfig",
        )],
    },
    Component {
        name: "the API server",
        section: ["cluster", "apiServer"],
        off: &[],
        denied: &[
            (
                ALWAYS,
                "client-ca-file encryption-provider-config etcd-cafile etcd-certfile etcd-keyfile \
                 etcd-servers kubelet-client-certificate kubelet-client-key \
                 proxy-client-cert-file proxy-client-key-file requestheader-client-ca-file \
                 service-account-key-file service-account-signing-key-file tls-cert-file \
                 tls-private-key-file",
            ),
            (9..u64::MAX, "authorization-config"),
            (14..u64::MAX, "tls-min-version"),
        ],
    },
    Component {
        name: "the controller manager",
        section: ["cluster", "controllerManager"],
        off: &["machine", "controlPlane", "controllerManager", "disabled"],
        denied: &[(
            ALWAYS,
            "authentication-kubeconfig authorization-kubeconfig cluster-signing-cert-file \
             cluster-signing-key-file root-ca-file service-account-private-key-file",
        )],
    },
    Component {
        name: "the scheduler",
        section: ["cluster", "scheduler"],
        off: &["machine", "controlPlane", "scheduler", "disabled"],
        denied: &[(ALWAYS, "authentication-kubeconfig authorization-kubeconfig config kubeconfig")],
    },
    Component {
        name: "kube-proxy",
        section: ["cluster", "proxy"],
        off: &["cluster", "proxy", "disabled"],
        denied: &[(ALWAYS, "kubeconfig")],
    },
    Component {
        name: "etcd",
        section: ["cluster", "etcd"],
        off: &[],
        denied: &[
            (
                ALWAYS,
                "auto-tls cert-file client-cert-auth data-dir key-file listen-client-urls \
                 listen-peer-urls name peer-auto-tls peer-cert-file peer-client-cert-auth \
                 peer-key-file peer-trusted-ca-file trusted-ca-file",
            ),
            (
                0..14,
                "experimental-compact-hash-check-enabled experimental-initial-corrupt-check \
                 experimental-watch-progress-notify-interval",
            ),
            (
                14..u64::MAX,
                "feature-gates listen-client-http-urls tls-min-version \
                 watch-progress-notify-interval",
            ),
        ],
    },
];
const PROTECTED_KUBELET_SETTINGS: &str = "apiVersion authentication authorization cgroupRoot kind \
    kubeletCgroups port protectKernelDefaults resolvConf rotateCertificates seccompDefault \
    staticPodPath systemCgroups";

pub fn denied_flags(subject: &Subject) -> Vec<Finding> {
    let (config, talos, mut findings) = (subject.config, subject.talos(), Vec::new());
    for Component { name, section: [top, section], off, denied } in &COMPONENTS {
        if config.is_on(off) || *top == "cluster" && !subject.is_control_plane() {
            continue;
        }
        let lists = denied.iter().filter(|(minors, _)| minors.contains(&talos.1));
        // Nearly every component has no flags of the user's.
        let has_flags = config.get(&[top, section, "extraArgs"]).is_some();
        for flag in lists.filter(|_| has_flags).flat_map(|(_, flags)| flags.split(' ')) {
            let path = [top, section, "extraArgs", flag];
            findings.extend(config.get(&path).map(|_| {
                refusal(
                    format!(
                        "Talos {talos} reserves the flag `{flag}`, so {name} would never start"
                    ),
                    format!("remove it from `{}`", config.spelling(&path[..3])),
                )
                .at(&path)
            }));
        }
    }
    findings
}

pub fn protected_kubelet_settings(Subject { config, .. }: &Subject) -> Vec<Finding> {
    let finding = |name| {
        let path = ["machine", "kubelet", "extraConfig", name];
        config.get(&path).map(|_| {
            refusal(
                format!("Talos reserves the kubelet's `{name}`, and rejects a config that sets it"),
                format!("remove it from `{}`", config.spelling(&path[..3])),
            )
            .at(&path)
        })
    };
    PROTECTED_KUBELET_SETTINGS.split(' ').filter_map(finding).collect()
}
