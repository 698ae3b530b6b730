use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Action, Key, Labels, READ_ONLY_TOKEN, State, TOKEN, shapes};
use crate::lab::server::{Request, Response};

const ACTION_TIME: Duration = Duration::from_millis(400);
/// Far below the real 50, so that every list needs paging.
const PAGE: usize = 2;

type Answer = Result<(u16, Value), Refusal>;
type Refusal = (u16, &'static str);

const NOT_FOUND: Refusal = (404, "not_found");
const INVALID: Refusal = (422, "invalid_input");

fn labels_of(body: &Value) -> Result<Labels, Refusal> {
    let labels: Labels = serde_json::from_value(body.get("labels").cloned().unwrap_or(json!({})))
        .map_err(|_| INVALID)?;
    let is_word = |text: &str| {
        text.len() <= 63 && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let is_valid =
        labels.iter().all(|(key, value)| key.splitn(2, '/').all(is_word) && is_word(value));
    is_valid.then_some(labels).ok_or(INVALID)
}

fn page(request: &Request, key: &str, mut items: Vec<Value>) -> Answer {
    for (name, wanted) in &request.query {
        match name.as_str() {
            "page" | "per_page" => {}
            "label_selector" => items.retain(|item| {
                wanted
                    .split(',')
                    .map(|term| term.split_once('=').unwrap())
                    .all(|(key, value)| item["labels"][key] == value)
            }),
            field => items.retain(|item| item[field] == **wanted),
        }
    }
    let number: usize = request.parameter("page").map_or(1, |number| number.parse().unwrap());
    let next = (number * PAGE < items.len()).then_some(number + 1);
    let paging = json!({"page": number, "per_page": PAGE, "previous_page": null, "next_page": next, "last_page": null, "total_entries": null});
    let shown: Value = items.into_iter().skip((number - 1) * PAGE).take(PAGE).collect();
    Ok((200, json!({key: shown, "meta": {"pagination": paging}})))
}

fn futurise(value: &mut Value) {
    match value {
        Value::Object(fields) if fields.contains_key("id") => {
            fields.insert("new_field".into(), json!({"nested": [1]}));
            for name in ["os_flavor", "cpu_type", "storage_type", "command"] {
                fields.entry(name).and_modify(|value| *value = "unheard_of".into());
            }
            if fields
                .get("status")
                .is_some_and(|status| status == "running" || status == "initializing")
            {
                fields["status"] = "queued".into();
            }
        }
        Value::Object(fields) => fields.values_mut().for_each(futurise),
        Value::Array(items) => items.iter_mut().for_each(futurise),
        _ => {}
    }
}

impl State {
    pub(super) fn answer(&mut self, request: &Request) -> Response {
        self.settle();
        let answer =
            match request.header("authorization").and_then(|value| value.strip_prefix("Bearer ")) {
                Some(READ_ONLY_TOKEN) if request.method != "GET" => Err((401, "token_readonly")),
                Some(TOKEN | READ_ONLY_TOKEN) => self.route(request),
                _ => Err((401, "unauthorized")),
            };
        match answer {
            Ok((204, _)) => Response::new(204, ""),
            Ok((status, mut body)) => {
                if self.is_from_the_future {
                    futurise(&mut body);
                }
                Response::json(status, &body)
            }
            Err((status, code)) => super::refusal(status, code),
        }
    }

    fn route(&mut self, request: &Request) -> Answer {
        let segments: Vec<&str> =
            request.path.strip_prefix("/v1/").ok_or(NOT_FOUND)?.split('/').collect();
        let (id, body) =
            (segments.get(1).and_then(|id| id.parse::<u64>().ok()).unwrap_or(0), request.json());
        let image = self.images.iter().position(|image| image.id == id).ok_or(NOT_FOUND);
        match (request.method.as_str(), &segments[..]) {
            ("GET", ["server_types"]) => {
                page(request, "server_types", self.types.iter().map(shapes::server_type).collect())
            }
            ("GET", ["images"]) => {
                page(request, "images", self.images.iter().map(shapes::image).collect())
            }
            ("GET", ["ssh_keys"]) => {
                page(request, "ssh_keys", self.keys.iter().map(shapes::key).collect())
            }
            ("GET", ["servers"]) => page(
                request,
                "servers",
                self.servers.iter().flat_map(|server| self.show(server.id)).collect(),
            ),
            ("GET", ["servers", _]) => Ok((200, json!({"server": self.show(id)?}))),
            ("GET", ["images", _]) => {
                Ok((200, json!({"image": shapes::image(&self.images[image?])})))
            }
            ("GET", ["actions"]) if request.parameter("id").is_some() => {
                let is_asked = |action: &&Action| {
                    request.query.contains(&("id".into(), action.id.to_string()))
                };
                Ok((
                    200,
                    json!({"actions": self.actions.iter().filter(is_asked).map(shapes::action).collect::<Value>()}),
                ))
            }
            ("PUT", ["images", _]) => {
                let image = &mut self.images[image?];
                (image.labels, image.description) =
                    (labels_of(&body)?, body["description"].as_str().ok_or(INVALID)?.into());
                Ok((200, json!({"image": shapes::image(image)})))
            }
            ("DELETE", ["images", _]) => match &self.images[image?] {
                image if image.is_protected => Err((423, "protected")),
                image if image.status == "creating" => Err((423, "locked")),
                _ => Ok((204, json!(self.images.remove(image?).id))),
            },
            ("POST", ["ssh_keys"]) => self.create_key(&body),
            ("DELETE", ["ssh_keys", _]) => {
                let at = self.keys.iter().position(|key| key.id == id).ok_or(NOT_FOUND)?;
                Ok((204, json!(self.keys.remove(at).id)))
            }
            ("POST", ["servers"]) => self.create_server(&body),
            ("DELETE", ["servers", _]) => {
                Ok((200, json!({"action": self.begin("delete_server", id)?})))
            }
            ("POST", ["servers", _, "actions", name]) => self.act(id, name, &body),
            _ => Err(NOT_FOUND),
        }
    }

    fn is_locked(&self, server: u64) -> bool {
        self.actions.iter().any(|action| action.server == server && !action.is_done)
    }

    fn show(&self, id: u64) -> Result<Value, Refusal> {
        let server = self.servers.iter().find(|server| server.id == id).ok_or(NOT_FOUND)?;
        Ok(shapes::server(
            server,
            self.images.iter().find(|image| image.id == server.image),
            self.is_locked(id),
        ))
    }

    fn create_key(&mut self, body: &Value) -> Answer {
        let (name, public) =
            body["name"].as_str().zip(body["public_key"].as_str()).ok_or(INVALID)?;
        if self.keys.iter().any(|key| key.name == name || key.public == public) {
            return Err((409, "uniqueness_error"));
        }
        let key = Key {
            id: self.next_id(),
            name: name.into(),
            public: public.into(),
            labels: labels_of(body)?,
        };
        Ok((201, json!({"ssh_key": shapes::key(self.keys.push_mut(key))})))
    }

    fn public_keys(&self, body: &Value) -> Result<String, Refusal> {
        let public = |id: &Value| {
            self.keys
                .iter()
                .find(|key| *id == key.id || *id == key.name)
                .map(|key| format!("{}\n", key.public))
        };
        body["ssh_keys"]
            .as_array()
            .ok_or(INVALID)?
            .iter()
            .map(|id| public(id).ok_or(INVALID))
            .collect()
    }

    fn create_server(&mut self, body: &Value) -> Answer {
        let field = |name: &str| body[name].as_str().ok_or(INVALID);
        let (name, location, labels) = (field("name")?, field("location")?, labels_of(body)?);
        let kind =
            self.types.iter().find(|kind| body["server_type"] == kind.name && !kind.is_retired);
        let kind = kind.filter(|kind| kind.locations.contains(&location)).ok_or(INVALID)?.clone();
        let image = self.images.iter().find(|image| {
            body["image"].as_str() == Some(&image.id.to_string())
                && image.architecture == kind.architecture
        });
        let image = image.ok_or(INVALID)?.id;
        assert!(!self.public_keys(body)?.is_empty(), "without a key, Hetzner e-mails a password");
        if self.servers.iter().any(|server| server.name == name) {
            return Err((409, "uniqueness_error"));
        }
        let order = self.orders.push_mut(format!("{} {location}", kind.name));
        if self.sold_out.iter().any(|start| order.starts_with(start)) {
            return Err((412, "resource_unavailable"));
        }
        assert_eq!(body["start_after_create"], false, "the builder's own system must never boot");
        let server = self.add_server(name, image);
        (server.kind, server.location, server.labels, server.status) =
            (kind, location.into(), labels, "initializing");
        let id = server.id;
        let action = self.begin("create_server", id)?;
        Ok((
            201,
            json!({"server": self.show(id)?, "action": action, "next_actions": [], "root_password": null}),
        ))
    }

    fn begin(&mut self, command: &'static str, server: u64) -> Result<Value, Refusal> {
        if self.show(server)?["locked"] == true {
            return Err((423, "locked"));
        }
        let error = self
            .failing
            .iter()
            .position(|(failing, _)| *failing == command)
            .map(|at| self.failing.remove(at).1);
        let action = Action {
            id: self.next_id(),
            command,
            server,
            image: None,
            started: Instant::now(),
            is_done: false,
            error,
        };
        Ok(shapes::action(self.actions.push_mut(action)))
    }

    fn act(&mut self, id: u64, name: &str, body: &Value) -> Answer {
        let at = self.servers.iter().position(|server| server.id == id).ok_or(NOT_FOUND)?;
        let reply = match name {
            "poweron" => json!({"action": self.begin("start_server", id)?}),
            "poweroff" => json!({"action": self.begin("stop_server", id)?}),
            "enable_rescue" => {
                let (keys, action) = (self.public_keys(body)?, self.begin("enable_rescue", id)?);
                self.servers[at].rescue_keys = Some(keys);
                json!({"action": action, "root_password": "lab-root-password"})
            }
            "create_image" => {
                let (labels, action) = (labels_of(body)?, self.begin("create_image", id)?);
                let server = &self.servers[at];
                assert_eq!(server.status, "off", "a running server's snapshot may be inconsistent");
                let (kind, contents) = (server.kind.clone(), server.machine.disk().into());
                let image = self.add_image(
                    "snapshot",
                    body["description"].as_str().unwrap_or_default(),
                    kind.architecture,
                    labels,
                );
                (image.status, image.disk_size, image.contents) = ("creating", kind.disk, contents);
                let (image_id, image) = (image.id, shapes::image(image));
                self.actions.last_mut().unwrap().image = Some(image_id);
                json!({"action": action, "image": image})
            }
            _ => return Err(NOT_FOUND),
        };
        Ok((201, reply))
    }

    pub(super) fn settle(&mut self) {
        for action in self
            .actions
            .iter_mut()
            .filter(|action| !action.is_done && action.started.elapsed() > ACTION_TIME)
        {
            action.is_done = true;
            if let Some(image) = self.images.iter_mut().find(|image| Some(image.id) == action.image)
            {
                image.status = if action.error.is_some() { "unavailable" } else { "available" };
            }
            let at = self.servers.iter().position(|server| server.id == action.server).unwrap();
            let server = &mut self.servers[at];
            match action.command {
                _ if action.error.is_some() => {}
                "delete_server" => drop(self.servers.remove(at)),
                "start_server" => {
                    server.status = "running";
                    // Rescue holds for one boot.
                    if let Some(keys) = server.rescue_keys.take() {
                        server.machine.boot(&keys, &self.rescue_programs);
                    }
                }
                "create_server" | "stop_server" => {
                    server.status = "off";
                    server.machine.power_off();
                }
                _ => {}
            }
        }
    }
}
