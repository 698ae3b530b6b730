//! Hetzner's catalogue of server types and load balancer types, with their prices.
//!
//! No type's name is built into talosimg, because Hetzner has twice retired the usual default.

use serde::Deserialize;
use time::OffsetDateTime;

use super::keys::BuilderSpec;

#[derive(Deserialize)]
pub struct ServerType {
    pub name: String,
    pub architecture: String,
    /// In GB.
    pub disk: f64,
    pub prices: Vec<Price>,
    #[serde(default)]
    locations: Vec<Availability>,
}

#[derive(Deserialize)]
pub struct BalancerType {
    pub name: String,
    pub prices: Vec<Price>,
    deprecation: Option<Deprecation>,
}

impl BalancerType {
    pub fn is_deprecated(&self) -> bool {
        self.deprecation.is_some()
    }

    /// Whether Hetzner has stopped creating load balancers of this type.
    pub fn is_retired(&self) -> bool {
        let now = OffsetDateTime::now_utc();
        self.deprecation.as_ref().is_some_and(|deprecation| deprecation.unavailable_after <= now)
    }
}

#[derive(Deserialize)]
pub struct Price {
    location: String,
    price_hourly: Amount,
    price_monthly: Amount,
}

/// The monthly price in that location, without tax.
pub fn monthly_price(prices: &[Price], location: &str) -> Option<f64> {
    prices.iter().find(|price| price.location == location)?.price_monthly.net.parse().ok()
}

#[derive(Deserialize)]
struct Amount {
    net: String,
}

/// Whether a server type can be created in the location `name`.
#[derive(Deserialize)]
struct Availability {
    name: String,
    available: Option<bool>,
    deprecation: Option<Deprecation>,
}

#[derive(Deserialize)]
struct Deprecation {
    #[serde(with = "time::serde::rfc3339")]
    unavailable_after: OffsetDateTime,
}

/// A server type in a location: one candidate for the builder.
#[derive(Debug)]
pub struct Offer {
    pub server_type: String,
    pub location: String,
    pub disk: f64,
    /// This only affects the order. The catalogue may be out of date, so we try such an offer too.
    sold_out: bool,
    /// The hourly price.
    price: f64,
}

/// Returns every usable offer, best first. The smallest disk counts most, because a snapshot cannot
/// be used on a server whose disk is smaller than the builder's. Availability counts next, and then
/// the price.
pub fn offers(
    types: &[ServerType],
    architecture: &str,
    limits: &BuilderSpec,
    now: OffsetDateTime,
) -> Vec<Offer> {
    let allows = |list: &[String], name: &String| list.is_empty() || list.contains(name);
    let mut offers = Vec::new();
    for server_type in types.iter().filter(|server_type| {
        server_type.architecture == architecture && allows(&limits.types, &server_type.name)
    }) {
        for location in server_type
            .locations
            .iter()
            .filter(|location| allows(&limits.locations, &location.name))
        {
            if location
                .deprecation
                .as_ref()
                .is_some_and(|deprecation| deprecation.unavailable_after <= now)
            {
                continue;
            }
            let price = server_type.prices.iter().find(|price| price.location == location.name);
            offers.push(Offer {
                server_type: server_type.name.clone(),
                location: location.name.clone(),
                disk: server_type.disk,
                sold_out: location.available == Some(false),
                price: price
                    .and_then(|price| price.price_hourly.net.parse().ok())
                    .unwrap_or(f64::MAX),
            });
        }
    }
    offers.sort_by(|a, b| {
        a.disk
            .total_cmp(&b.disk)
            .then(a.sold_out.cmp(&b.sold_out))
            .then(a.price.total_cmp(&b.price))
    });
    offers
}

impl ServerType {
    pub fn is_available(&self, location: &str) -> bool {
        let now = OffsetDateTime::now_utc();
        let availability = self.locations.iter().find(|entry| entry.name == location);
        availability.is_some_and(|availability| {
            availability.available != Some(false)
                && availability
                    .deprecation
                    .as_ref()
                    .is_none_or(|deprecation| deprecation.unavailable_after > now)
        })
    }

    pub fn location_names(&self) -> impl Iterator<Item = &str> {
        self.locations.iter().map(|location| location.name.as_str())
    }
}
