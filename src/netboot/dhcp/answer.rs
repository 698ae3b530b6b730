//! Decides how to answer a DHCP request. It does no I/O.

use std::net::IpAddr;

use dhcproto::v4::{MessageType, OptionCode};
use ipnet::IpNet;

use super::client::{Agent, Client};
use super::packet::{Reply, Request};
use crate::netboot::loaders::Firmware;
use crate::netboot::ports::Port;
use crate::netboot::{BootConfig, Endpoint, Event, EventKind, Machine, Service, paths};
use crate::project::DhcpMode;

const LEASE_SECONDS: u32 = 24 * 3600;
/// The PXE discovery control option that says to use the file in this offer. Only a BIOS gets it,
/// because some UEFI firmware ignores an offer that has it.
const SKIP_DISCOVERY: [u8; 4] = [6, 1, 8, 255];

/// Returns the reply to send, and the event to report.
pub fn decide(request: &Request, port: Port, service: &Service) -> (Option<Reply>, Option<Event>) {
    let (reply, event) = reply_and_event(request, port, service);
    let arch = || Client::of(request)?.ok().map(|client| client.firmware.arch());
    let with_facts = |event: Event| Event {
        uuid: event.uuid.or(request.uuid()),
        hostname: request.hostname(),
        arch: arch(),
        ..event
    };
    (reply, event.map(with_facts))
}

fn reply_and_event(
    request: &Request,
    port: Port,
    service: &Service,
) -> (Option<Reply>, Option<Event>) {
    let Service { config, endpoint, .. } = service;
    let is_proxy = endpoint.dhcp == DhcpMode::Proxy;
    let (machine, client) =
        match (service.machine(request.mac, request.uuid()), Client::of(request)) {
            (Some(machine), Some(client)) if machine.image.is_some() => (machine, client),
            (None, Some(_)) => return (None, Some(config.unknown_event(request.mac))),
            (Some(machine), None) if port == Port::Dhcp => {
                let reply = if is_proxy { None } else { lease(request, &machine, endpoint) };
                let is_denied = reply.as_ref().is_some_and(|reply| reply.kind == MessageType::Nak);
                return (reply, taken_address(request, &machine).filter(|_| !is_denied));
            }
            _ => return (None, None),
        };
    let reply = match (request.kind, port) {
        _ if !is_proxy => lease(request, &machine, endpoint),
        (MessageType::Discover, Port::Dhcp) => {
            Some(Reply::new(MessageType::Offer, endpoint.address))
        }
        (MessageType::Request | MessageType::Inform, Port::Pxe) => {
            Some(Reply::new(MessageType::Ack, endpoint.address))
        }
        _ => None,
    };
    let Some(mut reply) = reply else { return (None, None) };
    if config.is_installed(&machine) {
        return (None, Some(machine.skipped_event()));
    }
    if reply.kind == MessageType::Nak {
        return (Some(reply), None);
    }
    let chosen =
        client.and_then(|client| Ok((client, boot_file(request, client, &machine, config)?)));
    let (client, (name, what)) = match chosen {
        Ok(chosen) => chosen,
        Err(why) => return (None, Some(machine.event(EventKind::Refused, why))),
    };
    name_file(&mut reply, &name, client, port, endpoint);
    let offered =
        machine.event(EventKind::Offered, format_args!("offered {what} ({})", client.firmware));
    let (is_to_ipxe, is_of_uki) = (client.agent == Agent::Ipxe, name.ends_with(paths::UKI));
    (Some(reply), Some(Event { is_to_ipxe, is_of_uki, ..offered }))
}

/// Reports the address that a booted system requests. Requests from firmware and iPXE are not used,
/// because they identify themselves differently from Talos and may get other addresses.
fn taken_address(request: &Request, machine: &Machine) -> Option<Event> {
    let address = request.wanted_address().filter(|address| {
        request.kind == MessageType::Request && !address.is_broadcast() && !address.is_multicast()
    })?;
    Some(
        machine
            .event(EventKind::Lease, format_args!("took the address {address}"))
            .at(address.into()),
    )
}

/// Chooses the file to boot. Returns its served name, and a description for the event.
fn boot_file(
    request: &Request,
    Client { firmware, agent }: Client,
    machine: &Machine,
    config: &BootConfig,
) -> Result<(String, &'static str), String> {
    let files = machine.image.as_ref().ok_or("it has no image")?.files(firmware.arch())?;
    let folder = paths::machine_folder(request.mac, firmware.arch());
    match firmware {
        Firmware::Bios if files.linux.is_none() => {
            Err("its image is for Secure Boot, so switch it from BIOS to UEFI".into())
        }
        _ if agent == Agent::Ipxe => {
            Ok((paths::own_script(machine, request.mac, firmware.arch()), "its script"))
        }
        Firmware::Uefi(_) if files.uki.is_some() => {
            Ok((format!("{folder}/{}", paths::UKI), "the UKI"))
        }
        _ if config.loaders.get(firmware).is_some() => {
            Ok((format!("{folder}/{}", firmware.loader_name()), "iPXE"))
        }
        _ => Err(firmware.missing_loader_message()),
    }
}

fn name_file(reply: &mut Reply, name: &str, client: Client, port: Port, endpoint: &Endpoint) {
    let file = match client.agent {
        Agent::Pxe => name.into(),
        // Give iPXE a full URL. With only a name, it may ask the router for the file.
        Agent::LimitedIpxe => format!("tftp://{}/{name}", endpoint.address),
        Agent::HttpBoot | Agent::Ipxe => endpoint.url(name),
    };
    let mut add = |code, data: &[u8]| reply.options.push((code, data.into()));
    if client.agent == Agent::HttpBoot {
        add(OptionCode::ClassIdentifier, b"HTTPClient");
        add(OptionCode::BootfileName, file.as_bytes());
    } else if endpoint.dhcp == DhcpMode::Proxy {
        // Only a proxy sends this option. From a full DHCP server, it would make firmware ask again
        // on port 4011.
        add(OptionCode::ClassIdentifier, b"PXEClient");
        if (client.firmware, client.agent, port) == (Firmware::Bios, Agent::Pxe, Port::Dhcp) {
            add(OptionCode::VendorExtensions, &SKIP_DISCOVERY);
        }
    }
    reply.file = Some(file);
}

/// Leases a listed machine the address that is listed for it. No other address is ever leased.
fn lease(request: &Request, machine: &Machine, endpoint: &Endpoint) -> Option<Reply> {
    let network = machine.network.as_ref()?;
    let IpNet::V4(own) = network.address else { return None };
    let kind = match request.kind {
        _ if request.chosen_server().is_some_and(|server| server != endpoint.address) => {
            return None;
        }
        MessageType::Discover => MessageType::Offer,
        MessageType::Request if request.wanted_address() != Some(own.addr()) => {
            return Some(Reply::new(MessageType::Nak, endpoint.address));
        }
        MessageType::Request | MessageType::Inform => MessageType::Ack,
        _ => return None,
    };
    let octets = |addresses: &[IpAddr]| {
        let of =
            |address: &IpAddr| if let IpAddr::V4(v4) = address { Some(v4.octets()) } else { None };
        addresses.iter().filter_map(of).flatten().collect()
    };
    let mut reply = Reply::new(kind, endpoint.address);
    reply.options = vec![
        (OptionCode::SubnetMask, own.netmask().octets().into()),
        (OptionCode::Router, octets(network.gateway.as_slice())),
        (OptionCode::DomainNameServer, octets(&network.dns)),
    ];
    if request.kind != MessageType::Inform {
        reply.lease = Some(own.addr());
        reply.options.push((OptionCode::AddressLeaseTime, LEASE_SECONDS.to_be_bytes().into()));
    }
    Some(reply)
}
