//! `kubeconfig` and `talosconfig`.

use base64::prelude::*;
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};

use super::ExistingFixture;
use crate::lab::talos::Kubernetes;
use crate::sandbox::{installed, text};

fn hours_left(certificate: &Value) -> i64 {
    let block = pem::parse(BASE64_STANDARD.decode(text(certificate)).unwrap()).unwrap();
    let (_, parsed) = x509_parser::parse_x509_certificate(block.contents()).unwrap();
    (parsed.validity().not_after.to_datetime() - OffsetDateTime::now_utc() + Duration::minutes(30))
        .whole_hours()
}

#[test]
fn they_go_to_standard_output_with_the_lifetime_and_need_no_node() {
    let fixture = ExistingFixture::with(Kubernetes::StandIn, 2, 1);
    let address = |at: usize| fixture.nodes[at].lease().to_string();
    let config = |command: &str| -> Value {
        yaml_serde::from_str(&fixture.run(command).succeeds().stdout).unwrap()
    };
    let before = fixture.files();

    let kubeconfig = config("kubeconfig --lifetime 8h");
    assert_eq!(
        kubeconfig["clusters"][0]["cluster"]["server"],
        format!("https://{}:6443", fixture.vip)
    );
    assert_eq!(hours_left(&kubeconfig["users"][0]["user"]["client-certificate-data"]), 8);
    let context = &config("talosconfig")["contexts"]["lab"];
    assert_eq!(
        [&context["endpoints"], &context["nodes"]],
        [&json!([address(0), address(1)]), &json!([address(0)])]
    );
    assert_eq!(hours_left(&context["crt"]), 365 * 24);
    assert_eq!(
        config("talosconfig --node web-1 --json")["contexts"]["lab"]["nodes"],
        json!([address(2)])
    );

    fixture.run("talosconfig --node web-2").exits(2).says("`web-1`");
    for lifetime in ["0h", "3651d", "soon"] {
        fixture.run(&format!("kubeconfig --lifetime {lifetime}")).exits(2).says("8h or 30d");
    }
    assert!(fixture.changed_files(&before).is_empty());

    // New secrets would give a config that opens no cluster.
    std::fs::remove_file(fixture.path("secrets.yaml")).unwrap();
    fixture.run("kubeconfig").exits(2).says("has no secrets");
}

#[test]
fn merged_configs_work_with_talosctl_and_kubectl_and_keep_other_clusters() {
    if !installed(&["talosctl", "kubectl"]) {
        return;
    }
    let fixture = ExistingFixture::running(1, 1);
    fixture.shell("kubectl config set-context theirs --cluster theirs").succeeds();
    for command in ["kubeconfig", "talosconfig"] {
        assert_eq!(fixture.run(&format!("{command} --merge --lifetime 1h")).succeeds().stdout, "");
    }
    assert!(fixture.text(".kube/config").contains("theirs"));
    assert!(
        fixture
            .shell("kubectl --context admin@lab get --raw /api/v1/nodes")
            .succeeds()
            .stdout
            .contains("web-1")
    );
    assert!(
        fixture.shell("talosctl get hostnamestatuses -o yaml").succeeds().stdout.contains("cp-1")
    );
    fixture.run("talosconfig --merge --node web-1").succeeds();
    assert!(
        fixture.shell("talosctl get hostnamestatuses -o yaml").succeeds().stdout.contains("web-1")
    );
}
