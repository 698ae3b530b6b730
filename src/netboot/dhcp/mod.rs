//! The DHCP server. It tells firmware what to boot, and notes which address a booted machine takes.

pub(super) mod answer;
mod client;
pub(super) mod packet;

use std::sync::Arc;
use std::time::Instant;

use tokio::net::UdpSocket;

use self::packet::Request;
use super::ports::Port;
use super::{SOCKET_ERROR_PAUSE, Shared};

pub(super) async fn serve(socket: UdpSocket, port: Port, shared: Arc<Shared>) {
    let mut buffer = [0; 2048];
    loop {
        let Ok((size, sender)) = socket.recv_from(&mut buffer).await else {
            tokio::time::sleep(SOCKET_ERROR_PAUSE).await;
            continue;
        };
        let Some(request) = Request::parse(&buffer[..size]) else { continue };
        let service = shared.current();
        let (reply, event) = answer::decide(&request, port, &service);
        // Record the event before replying. Otherwise the machine's next step could be recorded
        // first.
        event.into_iter().for_each(|event| service.tracker.record(event, Instant::now()));
        if let Some(reply) = reply {
            // On the PXE port, reply to the sender's own port. UEFI sends from port 4011, and iPXE
            // from port 68.
            let to = if port == Port::Pxe { sender } else { reply.destination(&request).into() };
            if let Err(cause) = socket.send_to(&reply.encode(&request), to).await {
                tracing::debug!("cannot answer {} at {to}: {cause}", request.mac);
            }
        }
    }
}
