//! The HTTP server for firmware, iPXE and Talos.
//!
//! It is hand-written so that it can send files with `sendfile`. That lets it serve a hundred
//! machines at once with little memory.

pub(super) mod request;

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::request::{ByteRange, Parsed, Request};
use super::content::Content;
use super::metrics::Traffic;
use super::{SOCKET_ERROR_PAUSE, Service, Shared};

/// Together with TFTP's transfers, this stays within the usual limit of 1024 open files.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 8 << 10;
const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
const STALL_DEADLINE: Duration = Duration::from_secs(60);
/// When the server is full, it may close a connection that has read nothing for this long.
const STALL_WHEN_FULL: Duration = Duration::from_secs(2);
const CHUNK: u64 = 64 << 10;

pub(super) async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let (mut connections, eviction) = (JoinSet::new(), Arc::new(Notify::new()));
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            eviction.notify_one();
            tokio::time::sleep(SOCKET_ERROR_PAUSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            // Close a connection that is idle or does not read, so that such clients cannot keep
            // machines out.
            eviction.notify_one();
            connections.join_next().await;
            // If a connection ended by itself meanwhile, take the notification back so that no
            // other is closed.
            eviction.notified().now_or_never();
        }
        let (shared, eviction) = (shared.clone(), eviction.clone());
        connections.spawn(async move {
            let mut client = Client { stream, eviction };
            if let Err(cause) = serve_connection(&mut client, &shared).await {
                tracing::debug!("HTTP to {peer}: {cause}");
                // Close with a reset, which frees the data that the kernel still holds for this
                // client.
                SockRef::from(&client.stream).set_linger(Some(Duration::ZERO)).ok();
            }
        });
    }
}

struct Client {
    stream: TcpStream,
    /// Tells one connection at a time to close, to make room for a new one.
    eviction: Arc<Notify>,
}

async fn serve_connection(client: &mut Client, shared: &Shared) -> io::Result<()> {
    client.stream.set_nodelay(true)?;
    let mut received = Vec::new();
    loop {
        let request = timeout(REQUEST_DEADLINE, next_request(&mut client.stream, &mut received));
        let parsed = tokio::select! {
            biased;
            parsed = request => parsed,
            () = client.eviction.notified() => return Ok(()),
        };
        // A timeout closes the connection without a reset, because the client may still be reading
        // the last response.
        match parsed.unwrap_or(Ok(Parsed::Incomplete))? {
            Parsed::Incomplete => return Ok(()),
            Parsed::Refused(status) => {
                let headers = "Allow: GET, HEAD\r\nConnection: close\r\n";
                return send_head(client, status, 0, headers).await;
            }
            Parsed::Whole(request, length) => {
                received.drain(..length);
                respond(client, &request, &shared.current()).await?;
                if !request.keeps_alive {
                    return Ok(());
                }
            }
        }
    }
}

/// Reads the next request. Returns `Incomplete` if the client has closed the connection.
async fn next_request(stream: &mut TcpStream, received: &mut Vec<u8>) -> io::Result<Parsed> {
    loop {
        match request::parse(received) {
            Parsed::Incomplete if received.len() >= MAX_HEAD_BYTES => {
                return Ok(Parsed::Refused("431 Request Header Fields Too Large"));
            }
            Parsed::Incomplete => {}
            parsed => return Ok(parsed),
        }
        received.reserve(1024);
        if stream.read_buf(received).await? == 0 {
            return Ok(Parsed::Incomplete);
        }
    }
}

async fn respond(client: &mut Client, request: &Request, service: &Service) -> io::Result<()> {
    let mut headers = String::from(if request.keeps_alive { "" } else { "Connection: close\r\n" });
    let Some(resource) = service.resource(&request.name) else {
        return send_head(client, "404 Not Found", 0, &headers).await;
    };
    let size = resource.content.size();
    // Forbid caching, because a node's files change with its state and may hold its keys.
    headers += &format!(
        "Content-Type: {}\r\nAccept-Ranges: bytes\r\nCache-Control: no-store\r\n",
        resource.media_type
    );
    let (status, range) = match request.byte_range(size) {
        ByteRange::All => ("200 OK", 0..size),
        ByteRange::Part(range) => {
            headers +=
                &format!("Content-Range: bytes {}-{}/{size}\r\n", range.start, range.end - 1);
            ("206 Partial Content", range)
        }
        ByteRange::Unsatisfiable => {
            headers += &format!("Content-Range: bytes */{size}\r\n");
            return send_head(client, "416 Range Not Satisfiable", 0, &headers).await;
        }
    };
    let (is_whole, peer) =
        (request.wants_body && range.end == size, client.stream.peer_addr()?.ip());
    let mut delivery = resource.delivery.filter(|_| is_whole).map(|event| event.at(peer));
    let mut deliver = || {
        delivery.take().into_iter().for_each(|event| service.tracker.record(event, Instant::now()))
    };
    // Record a short file before sending it, because the machine's next request follows at once.
    if size <= CHUNK {
        deliver();
    }
    send_head(client, status, range.end - range.start, &headers).await?;
    if request.wants_body {
        send_body(client, &resource.content, range, &service.tracker.metrics.http).await?;
    }
    deliver();
    Ok(())
}

async fn send_head(
    Client { stream, eviction }: &mut Client,
    status: &str,
    length: u64,
    headers: &str,
) -> io::Result<()> {
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\n{headers}\r\n");
    unless_stalled(eviction, stream.write_all(head.as_bytes())).await
}

async fn send_body(
    Client { stream, eviction }: &mut Client,
    content: &Content,
    mut range: Range<u64>,
    traffic: &Traffic,
) -> io::Result<()> {
    let _active = traffic.begin();
    while !range.is_empty() {
        match unless_stalled(eviction, send_some(stream, content, &range)).await? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            sent => {
                range.start += sent as u64;
                traffic.sent_bytes.inc_by(sent as u64);
            }
        }
    }
    Ok(())
}

async fn unless_stalled<T>(
    eviction: &Notify,
    send: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let stalled = async {
        tokio::time::sleep(STALL_WHEN_FULL).await;
        timeout(STALL_DEADLINE - STALL_WHEN_FULL, eviction.notified()).await.ok();
    };
    tokio::select! {
        biased;
        sent = send => sent,
        () = stalled => Err(ErrorKind::TimedOut.into()),
    }
}

async fn send_some(
    stream: &mut TcpStream,
    content: &Content,
    range: &Range<u64>,
) -> io::Result<usize> {
    let left = range.end - range.start;
    #[cfg(target_os = "linux")]
    if let Content::File(file, _) = content {
        // Yield, because a fast client would otherwise hold the thread. A DHCP request must be
        // answered within two seconds.
        tokio::task::yield_now().await;
        let count = left.min(2 << 20) as usize;
        let send =
            || Ok(rustix::fs::sendfile(&*stream, file, Some(&mut range.start.clone()), count)?);
        return stream.async_io(tokio::io::Interest::WRITABLE, send).await;
    }
    stream.write(&content.read(range.start, left.min(CHUNK) as usize)?).await
}
