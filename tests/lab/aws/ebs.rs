//! The calls that write a snapshot.

use base64::prelude::*;
use serde_json::json;
use sha2::{Digest, Sha256};
use time::OffsetDateTime;

use super::{BLOCK_BYTES, Request, Response, Snapshot, State, ebs_error};

fn has_checksum_of(request: &Request, bytes: &[u8]) -> bool {
    request.header("x-amz-checksum") == Some(&BASE64_STANDARD.encode(Sha256::digest(bytes)))
        && request.header("x-amz-checksum-algorithm") == Some("SHA256")
}

impl State {
    pub(super) fn ebs(&mut self, region: &str, request: &Request) -> Result<Response, Response> {
        let invalid = || ebs_error(400, "ValidationException");
        let (id, index) = match (&*request.method, &Vec::from_iter(request.path.split('/'))[1..]) {
            ("POST", ["snapshots"]) if self.denied.contains(&"StartSnapshot") => {
                return Err(ebs_error(403, "AccessDeniedException"));
            }
            ("POST", ["snapshots"]) => {
                return self.start_snapshot(region, request).ok_or_else(invalid);
            }
            ("POST", ["snapshots", "completion", id]) => (*id, None),
            ("PUT", ["snapshots", id, "blocks", index]) => {
                (*id, Some(index.parse::<usize>().map_err(|_| invalid())?))
            }
            _ => return Err(ebs_error(404, "UnknownOperationException")),
        };
        let found = self.snapshots.iter_mut().find(|own| own.id == id && own.region == region);
        let snapshot = found.ok_or_else(|| ebs_error(404, "ResourceNotFoundException"))?;
        if snapshot.status != "pending" || snapshot.outcome.is_some() {
            return Err(invalid());
        }
        let Some(index) = index else {
            let digests = Vec::from_iter(snapshot.blocks.values().flat_map(Sha256::digest));
            let is_whole = has_checksum_of(request, &digests)
                && request.header("x-amz-checksum-aggregation-method") == Some("LINEAR")
                && request.header("x-amz-changedblockscount")
                    == Some(&snapshot.blocks.len().to_string());
            snapshot.outcome = Some(if is_whole { "completed" } else { "error" });
            return Ok(Response::json(202, &json!({"Status": "pending"})));
        };
        let is_block = request.body.len() == BLOCK_BYTES
            && request.header("x-amz-data-length") == Some("524288");
        if !is_block
            || index >= snapshot.gibibytes * 2048
            || !has_checksum_of(request, &request.body)
        {
            return Err(invalid());
        }
        snapshot.blocks.insert(index, request.body.clone());
        Ok(Response::json(201, &json!({})))
    }

    fn start_snapshot(&mut self, region: &str, request: &Request) -> Option<Response> {
        let body = request.json();
        let (token, gibibytes) =
            (body["ClientToken"].as_str()?, body["VolumeSize"].as_u64().filter(|own| *own > 0)?);
        (10..=4320).contains(&body["Timeout"].as_u64()?).then_some(())?;
        if self.snapshots.iter().all(|own| own.token != token) {
            let tags = body["Tags"]
                .as_array()?
                .iter()
                .map(|tag| Some((tag["Key"].as_str()?.into(), tag["Value"].as_str()?.into())));
            let snapshot = Snapshot {
                id: self.new_id("snap"),
                region: region.into(),
                status: "pending",
                started: OffsetDateTime::now_utc(),
                tags: tags.collect::<Option<_>>()?,
                blocks: Default::default(),
                gibibytes: gibibytes as usize,
                token: token.into(),
                outcome: None,
            };
            self.snapshots.push(snapshot);
        }
        let id = &self.snapshots.iter().find(|own| own.token == token)?.id;
        let mut reply = json!({"SnapshotId": id, "Status": "pending", "BlockSize": BLOCK_BYTES});
        if self.encrypts_by_default {
            reply["KmsKeyArn"] = "arn:aws:kms:eu-central-1:111122223333:key/1".into();
        }
        Some(Response::json(201, &reply))
    }
}
