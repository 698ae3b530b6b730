//! The precedence of OpenStack's settings. Each test checks the login request that results.

use serde_json::{Value, json};

use crate::lab::server::{Response, Server};
use crate::sandbox::Sandbox;

fn set_up() -> (Sandbox, Server) {
    let (sandbox, keystone) = (Sandbox::new(), Server::start(|_| Response::new(401, "")));
    let cloud = |user| {
        format!(
            "{{region_name: one, auth: {{auth_url: '{}', username: {user}, password: file, project_id: 007}}}}",
            keystone.url()
        )
    };
    sandbox.write(
        ".config/openstack/clouds.yaml",
        format!("clouds:\n  a: {}\n  b: {}\n", cloud("home-a"), cloud("home-b")),
    );
    sandbox.write("other.yaml", format!("\u{FEFF}clouds:\r\n  sole: {}\r\n", cloud("named")));
    (sandbox, keystone)
}

fn login(sandbox: &Sandbox, keystone: &Server, flags: &str) -> Value {
    sandbox.run(&format!("images list --to openstack {flags}")).exits(1).says("401");
    let request = keystone.take_log().remove(0);
    assert_eq!(request.path, "/v3/auth/tokens");
    request.json()["auth"].clone()
}

fn who(login: &Value) -> String {
    let user = &login["identity"]["password"]["user"];
    format!("{} {}", user["name"], user["password"]).replace('"', "")
}

#[test]
fn the_flag_then_os_cloud_then_the_variables_then_a_sole_cloud() {
    let (mut sandbox, keystone) = set_up();
    sandbox.run("images list --to openstack").exits(2).says("several clouds").says("a, b");
    sandbox.set_env("OS_CLIENT_CONFIG_FILE", "other.yaml");
    let sole = login(&sandbox, &keystone, "");
    assert_eq!(
        (who(&sole), &sole["scope"]),
        ("named file".into(), &json!({"project": {"id": "007"}}))
    );

    sandbox.set_env("OS_CLIENT_CONFIG_FILE", "");
    for (name, value) in [
        ("AUTH_URL", &*format!("{}/v3/", keystone.url())),
        ("USERNAME", "env"),
        ("PASSWORD", " env "),
        ("TENANT_NAME", "p"),
        ("PROJECT_DOMAIN_NAME", "D"),
    ] {
        sandbox.set_env(&format!("OS_{name}"), value);
    }
    let variables = login(&sandbox, &keystone, "");
    assert_eq!(
        (who(&variables), &variables["scope"]),
        ("env  env ".into(), &json!({"project": {"name": "p", "domain": {"name": "D"}}}))
    );
    sandbox.set_env("OS_CLOUD", "a");
    assert_eq!(who(&login(&sandbox, &keystone, "")), "env  env ");
    sandbox.set_env("OS_USERNAME", "");
    assert_eq!(who(&login(&sandbox, &keystone, "--os-cloud b")), "home-b  env ");
    sandbox.set_env("OS_INSECURE", "true");
    sandbox.run("images list").exits(1).never_says("not checked");
    sandbox.set_env("OS_REGION_NAME", "two");
    sandbox.run("images list").exits(2).says("region `two`");
}

#[test]
fn the_first_file_wins_and_secure_yaml_is_laid_over_it() {
    let (mut sandbox, keystone) = set_up();
    sandbox.write(
        "clouds.yml",
        format!("clouds:\n  a:\n    auth: {{auth_url: '{}', username: here}}\n", keystone.url()),
    );
    sandbox.run("images list --to openstack --os-cloud b").exits(2).says("no cloud `b`");
    sandbox.run("images list --to openstack").exits(2).says("lack `password`");
    sandbox.set_env("OS_PASSWORD", "variable");
    assert_eq!(who(&login(&sandbox, &keystone, "")), "here variable");
    sandbox.set_env("OS_PASSWORD", "");
    sandbox.write(".config/openstack/secure.yaml", "clouds:\n  a:\n    auth: {password: 1e3}\n");
    assert_eq!(who(&login(&sandbox, &keystone, "")), "here 1e3");
}

#[test]
fn what_cannot_be_used_is_refused_without_showing_a_password() {
    let (sandbox, keystone) = set_up();
    for (cloud, cause) in [
        ("{profile: ovh, auth: {password: s3cret}}".into(), "vendor profile"),
        (
            format!("{{auth_type: v3oidcpassword, auth: {{auth_url: '{}'}}}}", keystone.url()),
            "application credential",
        ),
        ("\n    auth:\n      password: s3cret: x".into(), "clouds.yaml:4:"),
        ("\n    auth:\n      password: !s3cret".into(), "clouds.yaml:4:"),
    ] {
        sandbox.write("clouds.yaml", format!("clouds:\n  a: {cloud}\n"));
        sandbox.run("images list --to openstack").exits(2).says(cause).never_says("s3cret");
    }
    assert_eq!(keystone.count(""), 0);
}

#[test]
fn placeholders_are_filled_in_for_each_region() {
    let sandbox = Sandbox::new();
    let cloud = Server::start(|request| match request.method.as_str() {
        "POST" => {
            let token = json!({"expires_at": "2999-01-01T00:00:00Z", "project": {"id": "p1"}});
            Response::json(201, &json!({"token": token})).header("X-Subject-Token", "t")
        }
        _ => Response::json(200, &json!({"images": []})),
    });
    let write = |settings: &str, path: &str| {
        let url = cloud.url();
        let auth = format!("{{auth_url: '{url}/{path}', username: u, password: '{{s3cret}}'}}");
        let glance = format!("'{url}/glance-{{region_name}}/%(project_id)s'");
        let entry = format!("{{{settings} image_endpoint_override: {glance}, auth: {auth}}}");
        sandbox.write("clouds.yaml", format!("clouds:\n  a: {entry}\n"));
    };
    let paths = |flags: &str| {
        sandbox.run(&format!("images list --to openstack {flags}")).succeeds();
        let log = cloud.take_log();
        let mut logins = log.iter().filter(|request| request.method == "POST");
        assert!(logins.all(|request| who(&request.json()["auth"]) == "u {s3cret}"));
        let paths = std::collections::BTreeSet::from_iter(log.into_iter().map(|call| call.path));
        Vec::from_iter(paths).join(" ")
    };
    write("region_name: east,", "{region_name}/v3");
    assert_eq!(paths(""), "/east/v3/auth/tokens /glance-east/p1/v2/images");
    write("site: a, regions: [east, {name: west, values: {site: b}}],", "{site}-{region_name}");
    assert_eq!(
        paths("--os-region east,west"),
        "/a-east/v3/auth/tokens /b-west/v3/auth/tokens /glance-east/p1/v2/images /glance-west/p1/v2/images"
    );

    for (settings, path, cause) in [
        ("", "{region_name}", "set --os-region"),
        ("region_name: east,", "{region}", "`auth_url` has the placeholder `{region}`"),
        ("region_name: east,", "{password}", "`auth_url` has the placeholder `{password}`"),
        ("region_name: east,", "{region_name", "is not closed"),
    ] {
        write(settings, path);
        sandbox.run("images list --to openstack").exits(2).says(cause).never_says("s3cret");
    }
    assert_eq!(cloud.count(""), 0);
}
