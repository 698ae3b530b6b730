//! The status server. It changes nothing, and knows no node's token or config.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{SOCKET_ERROR_PAUSE, Shared};
use crate::model::Timestamp;

const MAX_CONNECTIONS: usize = 64;
/// A connection carries one request, so this also frees the slots of idle clients.
const CONNECTION_DEADLINE: Duration = Duration::from_secs(5);
const POLICY: &str =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:";
const TEXT: &str = "text/plain; charset=utf-8";

pub(super) async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(SOCKET_ERROR_PAUSE).await;
            continue;
        };
        let shared = shared.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(
                request.method(),
                request.uri().path(),
                &shared,
            )))
        });
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        connections.spawn(tokio::time::timeout(CONNECTION_DEADLINE, connection));
    }
}

fn respond(method: &Method, path: &str, shared: &Shared) -> Response<Full<Bytes>> {
    let ok = |media_type, body: Bytes| (StatusCode::OK, media_type, body);
    let (status, media_type, body) = match path {
        _ if !matches!(*method, Method::GET | Method::HEAD) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, Bytes::new())
        }
        "/" => ok("text/html; charset=utf-8", include_str!("page.html").into()),
        "/page.css" => ok("text/css; charset=utf-8", include_str!("page.css").into()),
        "/page.js" => ok("text/javascript; charset=utf-8", include_str!("page.js").into()),
        "/healthz" => ok(TEXT, "ok\n".into()),
        "/status.json" => ok("application/json", document(shared).into()),
        "/metrics" => match shared.tracker.metrics.text(&shared.tracker.rows()) {
            Ok(text) => ok(prometheus::TEXT_FORMAT, text.into()),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, TEXT, error.to_string().into()),
        },
        _ => (StatusCode::NOT_FOUND, TEXT, "not found\n".into()),
    };
    let response = Response::builder()
        .status(status)
        .header(CONTENT_TYPE, media_type)
        .header(ALLOW, "GET, HEAD")
        .header(CACHE_CONTROL, "no-store")
        .header(CONTENT_SECURITY_POLICY, POLICY)
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff");
    response.body(Full::new(body)).unwrap_or_default()
}

fn document(shared: &Shared) -> String {
    let endpoint = &shared.current().endpoint;
    json!({
        "time": Timestamp::now(),
        "version": env!("CARGO_PKG_VERSION"),
        "started": shared.started,
        "interface": endpoint.interface,
        "address": endpoint.address,
        "dhcp": endpoint.dhcp,
        "lastReload": shared.last_reload.lock().ok().and_then(|last| last.clone()),
        "machines": shared.tracker.rows(),
    })
    .to_string()
}
