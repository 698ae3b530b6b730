//! A read-only TFTP server. `docs/architecture.md` says why no crate's server runs the transfers.

pub(super) mod packet;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tftpd::{ErrorCode, Opcode, Packet};
use tokio::net::UdpSocket;
use tokio::task::JoinSet;

use self::packet::{ReadRequest, refusal};
use super::content::Content;
use super::metrics::Traffic;
use super::{SOCKET_ERROR_PAUSE, Service, Shared};

/// With this many transfers running, a new request is dropped. Its sender will ask again.
const MAX_TRANSFERS: usize = 256;
const RESEND_AFTER: Duration = Duration::from_secs(1);
const ATTEMPTS: u32 = 6;

pub(super) async fn serve(socket: UdpSocket, shared: Arc<Shared>) {
    let (mut buffer, mut transfers) = ([0; 1024], JoinSet::new());
    loop {
        let Ok((size, peer)) = socket.recv_from(&mut buffer).await else {
            tokio::time::sleep(SOCKET_ERROR_PAUSE).await;
            continue;
        };
        while transfers.try_join_next().is_some() {}
        if let Some(read) =
            ReadRequest::parse(&buffer[..size]).filter(|_| transfers.len() < MAX_TRANSFERS)
        {
            let service = shared.current();
            transfers.spawn(async move {
                if let Err(cause) = answer(read, peer, &service).await {
                    tracing::debug!("TFTP to {peer}: {cause}");
                }
            });
        }
    }
}

async fn answer(
    read: Result<ReadRequest, Packet>,
    peer: SocketAddr,
    service: &Service,
) -> io::Result<()> {
    let socket = service.endpoint.own_udp(0)?;
    socket.connect(peer).await?;
    let found = read.and_then(|read| {
        let resource = service
            .public_resource(&read.name)
            .ok_or_else(|| refusal(ErrorCode::FileNotFound, "no such file"))?;
        Ok((read, resource))
    });
    let (read, resource) = match found {
        Ok(found) => found,
        Err(refusal) => return send_packet(&socket, &refusal).await,
    };
    tracing::debug!("TFTP to {peer}: {}", read.name.escape_debug());
    if let Some(option_ack) = read.option_ack(resource.content.size()) {
        negotiate(&socket, &option_ack).await?;
    }
    // Record the delivery just before the last block is sent. That block's ACK may be lost, or
    // arrive after the machine's next request.
    let deliver = || {
        resource
            .delivery
            .into_iter()
            .for_each(|event| service.tracker.record(event, Instant::now()))
    };
    send(&socket, &read, &resource.content, &service.tracker.metrics.tftp, deliver).await
}

async fn send_packet(socket: &UdpSocket, packet: &Packet) -> io::Result<()> {
    socket.send(&packet.serialize().map_err(io::Error::other)?).await.map(drop)
}

async fn negotiate(socket: &UdpSocket, option_ack: &Packet) -> io::Result<()> {
    for _ in 0..ATTEMPTS {
        send_packet(socket, option_ack).await?;
        if acknowledged(socket, 0, 1).await?.is_some() {
            return Ok(());
        }
    }
    Err(ErrorKind::TimedOut.into())
}

async fn send(
    socket: &UdpSocket,
    read: &ReadRequest,
    content: &Content,
    traffic: &Traffic,
    at_last_block: impl FnOnce(),
) -> io::Result<()> {
    let (block, mut at_last_block) = (read.block(), Some(at_last_block));
    // A short block marks the end of the file, so the last block may be empty.
    let last = content.size() / block as u64 + 1;
    let (mut next, mut attempts, _active) = (1, 0, traffic.begin());
    while next <= last {
        let count = (last + 1 - next).min(read.window() as u64);
        let bytes = content.read((next - 1) * block as u64, count as usize * block)?;
        if next + count > last {
            at_last_block.take().into_iter().for_each(|notify| notify());
        }
        let mut blocks = bytes.chunks(block);
        for number in next..next + count {
            // Block numbers wrap around to 0, which firmware expects for a file as large as a UKI.
            let (block_num, data) = (number as u16, blocks.next().unwrap_or_default().into());
            send_packet(socket, &Packet::Data { block_num, data }).await?;
        }
        traffic.sent_bytes.inc_by(bytes.len() as u64);
        match acknowledged(socket, next, count).await? {
            Some(received) => (next, attempts) = (next + received, 0),
            None if attempts + 1 < ATTEMPTS => attempts += 1,
            None => return Err(ErrorKind::TimedOut.into()),
        }
    }
    Ok(())
}

/// Waits for an ACK, and returns how many of the `count` blocks from `first` have arrived. None
/// means a timeout. An older ACK is ignored, because answering it would double every packet from
/// then on.
async fn acknowledged(socket: &UdpSocket, first: u64, count: u64) -> io::Result<Option<u64>> {
    let receive = async {
        let mut buffer = [0; 4];
        loop {
            let size = socket.recv(&mut buffer).await?;
            // UEFI aborts the transfer when it only wanted the file's size.
            if buffer[..size].starts_with(&Opcode::Error.as_bytes()) {
                return Err(io::Error::other("the client ended it"));
            }
            if let Ok(Packet::Ack(block)) = Packet::deserialize(&buffer[..size]) {
                let ahead = u64::from(block.wrapping_sub(first as u16));
                if ahead < count {
                    return Ok(ahead + 1);
                }
            }
        }
    };
    tokio::time::timeout(RESEND_AFTER, receive).await.ok().transpose()
}
