//! The API's top-level routes, and its tasks.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::{Value, json};

use super::{State, TOKEN, Task, Vm, error_response};
use crate::lab::server::{Request, Response};

pub type ApiResult = Result<Value, Response>;
pub type Parameters = BTreeMap<String, String>;

pub fn failure(reason: &str) -> Response {
    error_response(500, reason)
}

pub fn bad_parameter(name: &str, why: &str) -> Response {
    Response {
        reason: "Parameter verification failed.".into(),
        ..Response::json(400, &json!({"data": null, "errors": {name: why}}))
    }
}

impl State {
    pub(super) fn respond(&mut self, request: &Request) -> Response {
        self.finish_due_tasks();
        if request.header("transfer-encoding").is_some() {
            return error_response(501, "chunked transfer encoding not supported");
        }
        if matches!(&*request.method, "GET" | "DELETE") && !request.body.is_empty() {
            return error_response(501, "Unexpected content for method");
        }
        if request.header("authorization") != Some(&format!("PVEAPIToken={TOKEN}")) {
            return error_response(401, "invalid token value!");
        }
        self.route(request)
            .map_or_else(|response| response, |data| Response::json(200, &json!({"data": data})))
    }

    fn route(&mut self, request: &Request) -> ApiResult {
        let mut parameters: Parameters = request.query.iter().cloned().collect();
        if request.header("content-type") == Some("application/x-www-form-urlencoded") {
            parameters.extend(url::form_urlencoded::parse(&request.body).into_owned());
        }
        let segments: Vec<&str> =
            request.path.trim_start_matches("/api2/json/").split('/').collect();
        let (method, has_unknown_fields) = (request.method.as_str(), self.has_unknown_fields);
        match (method, &segments[..]) {
            ("GET", ["version"]) => {
                let console = if has_unknown_fields { "hologram" } else { "xtermjs" };
                Ok(
                    json!({"release": self.release, "version": format!("{}.1", self.release), "repoid": "0123456789abcdef", "console": console}),
                )
            }
            ("GET", ["nodes"]) => Ok(self
                .hosts
                .iter()
                .map(|(node, status)| json!({"node": node, "status": status}))
                .collect()),
            ("GET", ["access", "permissions"]) => Ok(
                json!({&parameters["path"]: self.privileges.iter().map(|&name| (name, 0)).collect::<Value>()}),
            ),
            ("GET", ["cluster", "status"]) => {
                self.require("Sys.Audit")?;
                let (host, _) = self.hosts[0];
                let mut entries =
                    vec![json!({"type": "node", "id": format!("node/{host}"), "name": host})];
                if !self.is_standalone {
                    entries.push(json!({"type": "cluster", "id": "cluster", "name": "homelab"}));
                }
                Ok(entries.into())
            }
            // The real list is some seconds out of date. This one has only the VMs of offline hosts,
            // so that talosimg cannot come to rely on it for the others.
            ("GET", ["cluster", "resources"]) => {
                let unseen =
                    self.vms.iter().filter(|(_, vm)| !self.hosts.contains(&(&vm.host, "online")));
                let entry = |(vmid, vm): (&u64, &Vm)| {
                    let mut entry = json!({"id": format!("qemu/{vmid}"), "type": "qemu", "vmid": vmid, "node": vm.host, "status": "unknown"});
                    vm.config
                        .get("tags")
                        .into_iter()
                        .for_each(|tags| entry["tags"] = tags.as_str().into());
                    entry
                };
                Ok(unseen.map(entry).collect())
            }
            (_, ["cluster", "mapping", "pci", rest @ ..]) => {
                self.pci_mappings(method, rest, parameters)
            }
            ("GET", ["pools"]) => {
                Ok(self.pools.iter().map(|pool| json!({"poolid": pool})).collect())
            }
            ("GET", ["cluster", "nextid"]) if parameters.contains_key("vmid") => {
                match self.vms.contains_key(&parameters["vmid"].parse().unwrap()) {
                    true => Err(bad_parameter(
                        "vmid",
                        &format!("VM {} already exists", parameters["vmid"]),
                    )),
                    false => Ok(parameters["vmid"].clone().into()),
                }
            }
            ("GET", ["cluster", "nextid"]) => {
                Ok((100..).find(|id| !self.vms.contains_key(id)).unwrap().to_string().into())
            }
            (_, ["nodes", host, rest @ ..]) => {
                let host = if *host == "localhost" { self.hosts[0].0 } else { host };
                if !self.hosts.contains(&(host, "online")) {
                    return Err(error_response(595, "No route to host"));
                }
                match (method, rest) {
                    ("GET", ["tasks", rest @ ..]) => self.tasks_of(host, rest, &parameters),
                    ("GET", ["hardware", "pci"]) => self.pci_devices(),
                    ("GET", ["network"]) => Ok(self
                        .bridges
                        .iter()
                        .map(|name| json!({"iface": name, "type": "bridge"}))
                        .collect()),
                    (_, ["storage", rest @ ..]) => self.storage(request, host, rest, &parameters),
                    (_, ["qemu", rest @ ..]) => self.qemu(method, host, rest, parameters),
                    _ => Err(error_response(501, "Method not implemented")),
                }
            }
            _ => Err(error_response(501, "Method not implemented")),
        }
    }

    pub(super) fn require(&self, privilege: &str) -> Result<(), Response> {
        let denied = || error_response(403, &format!("Permission check failed (/, {privilege})"));
        self.privileges.contains(&privilege).then_some(()).ok_or_else(denied)
    }

    pub(super) fn start_task(
        &mut self,
        host: &str,
        kind: &str,
        vmid: Option<u64>,
        work: impl FnOnce(&mut Self) -> Result<(), String> + Send + 'static,
    ) -> ApiResult {
        let subject = vmid.map(|id| id.to_string()).unwrap_or_default();
        let upid = format!(
            "UPID:{host}:{:08X}:00000001:60000000:{kind}:{subject}:ci@pve!talosimg:",
            self.tasks.len()
        );
        self.tasks.push(Task {
            upid: upid.clone(),
            vmid,
            started: Instant::now(),
            work: Some(Box::new(work)),
            ended: None,
        });
        Ok(upid.into())
    }

    pub(super) fn is_busy(&self, vmid: u64) -> bool {
        self.tasks.iter().any(|task| task.vmid == Some(vmid) && task.ended.is_none())
    }

    pub(super) fn finish_due_tasks(&mut self) {
        for at in 0..self.tasks.len() {
            let task = &mut self.tasks[at];
            let Some(work) = task.work.take_if(|_| task.started.elapsed() > self.task_time) else {
                continue;
            };
            let (kind, vmid) = (task.upid.split(':').nth(5).unwrap().to_owned(), task.vmid);
            let planned = self.task_results.iter().position(|(planned, _)| *planned == kind);
            let ending = planned.map_or("OK", |at| self.task_results.remove(at).1);
            let done = if ending == "OK" || ending.starts_with("WARNINGS") {
                work(self)
            } else {
                Err(ending.into())
            };
            if done.is_err() && kind == "qmcreate" {
                self.vms.remove(&vmid.unwrap());
            }
            self.tasks[at].ended = Some(done.err().unwrap_or(ending.into()));
        }
    }

    fn tasks_of(&self, host: &str, path: &[&str], parameters: &Parameters) -> ApiResult {
        let show = |task: &Task| {
            let parts: Vec<&str> = task.upid.split(':').collect();
            let mut shown = json!({"upid": task.upid, "node": parts[1], "pid": 1, "pstart": 1, "starttime": 1, "type": parts[5], "id": parts[6], "user": "ci@pve"});
            shown["status"] = if task.ended.is_some() {
                "stopped"
            } else if self.has_unknown_fields {
                "queued"
            } else {
                "running"
            }
            .into();
            task.ended.iter().for_each(|ended| shown["exitstatus"] = ended.as_str().into());
            shown
        };
        let mut own = self.tasks.iter().map(show).filter(|task| task["node"] == host);
        let [upid, detail] = path else {
            return Ok(own
                .filter(|task| {
                    task["status"] != "stopped" && task["type"] == parameters["typefilter"]
                })
                .collect());
        };
        let task = own
            .find(|task| task["upid"] == *upid)
            .ok_or_else(|| bad_parameter("upid", "no such task"))?;
        Ok(if *detail == "log" {
            json!([{"n": 1, "t": "WARN: the thin pool is nearly full"}])
        } else {
            task
        })
    }
}
