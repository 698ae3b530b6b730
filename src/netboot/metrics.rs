//! The server's Prometheus metrics.

use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};
use serde::Serialize;

use super::EventKind;
use super::board::{Phase, Row};
use crate::error::{Error, Result};
use crate::model::Timestamp;

pub struct Metrics {
    registry: Registry,
    events: IntCounterVec,
    machines: IntGaugeVec,
    reloads: IntCounterVec,
    last_reload_successful: IntGauge,
    pub http: Traffic,
    pub tftp: Traffic,
}

pub struct Traffic {
    pub sent_bytes: IntCounter,
    active: IntGauge,
}

/// Counts as an active transfer until it is dropped.
pub struct ActiveTransfer(IntGauge);

impl Traffic {
    pub fn begin(&self) -> ActiveTransfer {
        self.active.inc();
        ActiveTransfer(self.active.clone())
    }
}

impl Drop for ActiveTransfer {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn label(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}

impl Metrics {
    pub fn new(started: Timestamp) -> Result<Self> {
        Self::register(started)
            .map_err(|cause| Error::failed(format!("cannot set up the metrics: {cause}")))
    }

    fn register(started: Timestamp) -> prometheus::Result<Self> {
        fn add<T: Collector + Clone + 'static>(
            registry: &Registry,
            metric: prometheus::Result<T>,
        ) -> prometheus::Result<T> {
            metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
        }
        let registry = Registry::new_custom(Some("talosimg".into()), None)?;
        let counters =
            |name, help, label| add(&registry, IntCounterVec::new(Opts::new(name, help), &[label]));
        let gauges =
            |name, help, label| add(&registry, IntGaugeVec::new(Opts::new(name, help), &[label]));
        let gauge = |name, help| add(&registry, IntGauge::new(name, help));

        let version = gauges("build_info", "The version of talosimg.", "version")?;
        version.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        gauge("start_time_seconds", "When the server started, in Unix time.")?
            .set(started.unix_seconds());
        let sent = counters("sent_bytes_total", "Bytes of files that were sent.", "protocol")?;
        let active = gauges("active_transfers", "Files that are being sent now.", "protocol")?;
        let [http, tftp] = ["http", "tftp"].map(|protocol| Traffic {
            sent_bytes: sent.with_label_values(&[protocol]),
            active: active.with_label_values(&[protocol]),
        });
        let events =
            counters("events_total", "Events that were reported about machines.", "event")?;
        let reloads = counters("reloads_total", "Attempts to read the project again.", "result")?;
        // An alert on an increase misses a series that first appears with its first event.
        EventKind::ALL.iter().for_each(|kind| drop(events.with_label_values(&[label(kind)])));
        ["success", "failure"].iter().for_each(|result| drop(reloads.with_label_values(&[result])));
        let last_reload_successful = gauge(
            "last_reload_successful",
            "Whether the server runs the project as it is on disk.",
        )?;
        last_reload_successful.set(1);
        let machines = gauges("machines", "Machines in each phase.", "phase")?;
        Ok(Self { registry, events, machines, reloads, last_reload_successful, http, tftp })
    }

    pub fn count_event(&self, kind: EventKind) {
        self.events.with_label_values(&[label(kind)]).inc();
    }

    pub fn count_reload(&self, has_worked: bool) {
        self.reloads.with_label_values(&[if has_worked { "success" } else { "failure" }]).inc();
        self.last_reload_successful.set(has_worked.into());
    }

    pub fn text(&self, rows: &[Row]) -> Result<String> {
        for phase in Phase::ALL {
            let count = rows.iter().filter(|row| row.phase == phase).count();
            self.machines.with_label_values(&[label(phase)]).set(count as i64);
        }
        TextEncoder::new().encode_to_string(&self.registry.gather()).map_err(Error::failed)
    }
}
