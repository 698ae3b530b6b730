//! Finds documents that Talos rejects beside a field of the v1alpha1 document.

use super::{Finding, Subject, refusal};
use crate::error::Location;
use crate::talos::config::{DOCUMENTS_SINCE, Field};
use crate::talos::patch;
use crate::talos::schema::RULES;
use crate::talos::schema::successors::{KeyPath, MovedField, SUCCESSORS, Successor};
use crate::yaml::Value;

/// A document, and a field that Talos rejects beside it.
struct Clash<'a> {
    successor: &'static Successor,
    document: &'a Value,
    field: &'a KeyPath,
}

pub fn setting_in_both_forms(subject: &Subject) -> Vec<Finding> {
    let (config, mut findings) = (subject.config, Vec::<Finding>::new());
    // The base configs have no clash.
    for successor in SUCCESSORS.iter().filter(|_| !subject.context.patches.is_empty()) {
        let Some(document) = config.documents().iter().find(|own| successor.can_clash(own)) else {
            continue;
        };
        let mut clashes =
            successor.rejected_in(config.main()).map(|field| Clash { successor, document, field });
        let is_part_of_new_shape = RULES.since(&successor.kind) >= Some(DOCUMENTS_SINCE)
            || document.get("hostDNS").is_some();
        let own = match is_part_of_new_shape && !config.has_documents_shape() {
            true => Vec::from_iter(clashes.next().map(|clash| clash.blame_document(subject))),
            false => clashes.flat_map(|clash| clash.blame_fields(subject)).collect(),
        };
        for finding in own {
            // Several documents may reject one section.
            let subject = |own: &Finding| {
                own.error.to_string().split(" beside the ").next().map(String::from)
            };
            if findings.iter().all(|other| subject(other) != subject(&finding)) {
                findings.push(Finding { is_of_shape: true, ..finding });
            }
        }
    }
    findings
}

impl Clash<'_> {
    /// The cluster has the older shape, so the document is what must change.
    fn blame_document(&self, subject: &Subject) -> Finding {
        let (kind, contract, fields) =
            (&self.successor.kind, subject.cluster.contract, patch::old_fields(self.document));
        let forms = Vec::from_iter(fields.iter().map(|field| format!("`{}`", field.old)));
        let moving = "set `cluster.contract: v1.14`";
        let hint = match fields.first() {
            Some(first) => {
                first.with_advice(format!("write it as {}, or {moving}", forms.join(" and ")))
            }
            None => format!("that setting needs the new shape, so {moving}"),
        };
        let message = format!(
            "Talos rejects a {kind} beside `{}`, which this config of contract {contract} has",
            self.field
        );
        refusal(message, hint).or_location(self.place_of_document(subject))
    }

    /// The fields are what must change. Each one that has a successor is reported by itself.
    fn blame_fields(&self, subject: &Subject) -> Vec<Finding> {
        let main = subject.config.main();
        let finding = |old: &[&str], kind: &str, hint: String| {
            let place = patch::locate_exactly(subject.context.patches, &Field::main(old));
            refusal(format!("Talos rejects `{}` beside the {kind}", old.join(".")), hint)
                .or_location(place.or_else(|| self.place_of_document(subject)))
        };
        let moved = MovedField::all().filter(|field| {
            field.old.overlaps(self.field.keys()) && main.at(field.old.keys()).is_some()
        });
        let findings = Vec::from_iter(moved.map(|field| {
            let is_there =
                subject.config.documents().iter().any(|own| field.document.describes(own));
            let kind = if is_there { &field.document.kind } else { &self.successor.kind };
            finding(
                field.old.keys(),
                kind,
                field.with_advice(format!("write it as {}", field.new_form())),
            )
        }));
        if !findings.is_empty() {
            return findings;
        }
        let keys = main.at(self.field.keys()).map_or(&[][..], Value::entries).iter();
        let mut paths =
            keys.map(|(key, _)| [self.field.keys(), &[key.as_str().unwrap_or_default()]].concat());
        let path = paths.next().unwrap_or(self.field.keys().into());
        let kind = &self.successor.kind;
        let hint = self.successor.advice(&path).map_or_else(
            || {
                format!(
                    "remove it; to keep it, delete the {kind} and write all of `{}`",
                    self.field
                )
            },
            String::from,
        );
        vec![finding(&path, kind, hint)]
    }

    fn place_of_document(&self, subject: &Subject) -> Option<Location> {
        patch::locate(subject.context.patches, &Field::of(self.document, &["kind"]))
    }
}
