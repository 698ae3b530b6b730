//! The routes for storages and uploads.

use std::sync::Arc;

use serde_json::{Value, json};

use super::routes::{ApiResult, Parameters, bad_parameter, failure};
use super::{State, Storage, Volume};
use crate::lab::disk::sha256;
use crate::lab::server::{Request, Response};

struct Upload {
    fields: Parameters,
    name: String,
    contents: Vec<u8>,
}

/// pveproxy parses an upload by pattern matching, so it accepts only these parts in this order.
fn parse_upload(request: &Request) -> Option<Upload> {
    let boundary =
        request.header("content-type")?.strip_prefix("multipart/form-data; boundary=")?;
    let part =
        |name: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
    let until = |rest: &mut &[u8], end: &[u8]| {
        let at = rest.windows(end.len()).position(|window| window == end)?;
        let text = String::from_utf8(rest[..at].to_vec()).ok();
        *rest = &rest[at + end.len()..];
        text
    };
    let (mut rest, mut fields) = (&request.body[..], Parameters::new());
    for name in ["content", "checksum-algorithm", "checksum"] {
        if let Some(after) = rest.strip_prefix(part(name).as_bytes()) {
            rest = after;
            until(&mut rest, b"\r\n\r\n")?;
            fields.insert(name.into(), until(&mut rest, b"\r\n")?);
        }
    }
    rest = rest.strip_prefix(format!("{}; filename=\"", part("filename")).as_bytes())?;
    let name = until(&mut rest, b"\"")?;
    until(&mut rest, b"\r\n\r\n")?;
    let contents = rest.strip_suffix(format!("\r\n--{boundary}--\r\n").as_bytes())?.to_vec();
    Some(Upload { fields, name, contents })
}

impl Volume {
    pub(super) fn is_on(&self, host: &str) -> bool {
        self.host.as_ref().is_none_or(|own| own == host)
    }
}

impl State {
    pub(super) fn storage_named(&self, name: &str) -> Result<&Storage, Response> {
        let found = self.storages.iter().find(|storage| storage.name == name);
        found.ok_or_else(|| failure(&format!("storage '{name}' does not exist")))
    }

    pub fn put_volume(&mut self, host: &str, id: String, contents: Arc<Vec<u8>>) -> &mut Volume {
        let is_shared = self.storage_named(id.split(':').next().unwrap()).unwrap().is_shared;
        self.volumes.retain(|volume| !(volume.id == id && volume.is_on(host)));
        let created = time::OffsetDateTime::now_utc().unix_timestamp();
        self.volumes.push_mut(Volume {
            host: (!is_shared).then(|| host.into()),
            id,
            contents,
            created,
        })
    }

    pub(super) fn storage(
        &mut self,
        request: &Request,
        host: &str,
        path: &[&str],
        parameters: &Parameters,
    ) -> ApiResult {
        match (request.method.as_str(), path) {
            ("GET", []) => {
                let visible =
                    self.storages.iter().filter(|_| self.require("Datastore.Audit").is_ok());
                let kind = if self.has_unknown_fields { "crystal" } else { "dir" };
                let show = |storage: &Storage| json!({"storage": storage.name, "content": storage.content, "type": kind, "shared": u8::from(storage.is_shared), "active": 1, "enabled": 1});
                Ok(visible.map(show).collect())
            }
            ("GET", [name, "content"]) => {
                self.require("Datastore.Audit")?;
                let is_listed = |volume: &&Volume| {
                    volume.is_on(host)
                        && volume.id.starts_with(&format!("{name}:"))
                        && volume.id.contains(":import/") == (parameters["content"] == "import")
                };
                let show = |volume: &Volume| json!({"volid": volume.id, "format": "qcow2", "size": volume.contents.len(), "ctime": volume.created});
                Ok(self.volumes.iter().filter(is_listed).map(show).collect::<Value>())
            }
            ("DELETE", [_, "content", id @ ..]) => {
                self.require("Datastore.Allocate")?;
                let (id, on) = (id.join("/"), host.to_owned());
                self.start_task(host, "imgdel", None, move |state| {
                    state.volumes.retain(|volume| !(volume.id == id && volume.is_on(&on)));
                    Ok(())
                })
            }
            ("POST", [name, "upload"]) => self.upload(request, host, name),
            _ => Err(super::error_response(501, "Method not implemented")),
        }
    }

    fn upload(&mut self, request: &Request, host: &str, storage: &str) -> ApiResult {
        let Upload { fields, name, contents } =
            parse_upload(request).ok_or_else(|| failure("upload failed"))?;
        self.require("Datastore.AllocateTemplate")?;
        if fields.get("content").is_none_or(|content| content != "import")
            || !name.ends_with(".qcow2")
            || name.len() > 255
        {
            return Err(bad_parameter("filename", "invalid filename or wrong extension"));
        }
        if !self.storage_named(storage)?.content.contains("import") {
            return Err(failure(&format!("storage '{storage}' does not support 'import' content")));
        }
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "_");
        let (id, host) = (format!("{storage}:import/{name}"), host.to_owned());
        // The task runs on the host that accepted the connection, not on the one in the path.
        self.start_task(self.hosts[0].0, "imgcopy", None, move |state| {
            if fields.get("checksum").is_some_and(|sum| *sum != sha256(&contents)) {
                return Err("checksum mismatch".into());
            }
            if !contents.starts_with(b"QFI\xFB") {
                return Err("Image is not in qcow2 format".into());
            }
            state.put_volume(&host, id, contents.into());
            Ok(())
        })
    }
}
