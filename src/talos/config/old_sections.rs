//! Lets a patch on contract v1.14 use a section of the v1alpha1 document in place of its successor.

use super::MachineConfig;
use crate::talos::schema::successors::{Form, MovedField, SUCCESSORS, Successor};
use crate::yaml::Value;

const INSTALL: [&str; 2] = ["machine", "install"];

impl MachineConfig {
    /// Some fields, such as the kubelet's `extraMounts`, have no successor. Talos rejects their
    /// section beside the document that replaces it. So if a section holds only such fields, this
    /// moves the document's settings into the section.
    pub fn keep_old_sections(&mut self) {
        for successor in SUCCESSORS.iter() {
            let Some((_, section)) = successor.kept.first().and_then(|it| it.keys().split_last())
            else {
                continue;
            };
            let is_kept = |(key, _): &(Value, Value)| {
                successor.kept.iter().any(|path| path.keys().last().copied() == key.as_str())
            };
            let written = self.main().at(section).map_or(&[][..], Value::entries);
            if written.is_empty() || !written.iter().all(is_kept) {
                continue;
            }
            let is_kubelet = section == ["machine", "kubelet"];
            let locked = ["machine", "kubelet", "disableManifestsDirectory"];
            // The kubelet's document implies this.
            if is_kubelet && self.document(&successor.kind).is_some() && self.get(&locked).is_none()
            {
                self.set(&locked, Some(Value::Bool(true)));
            }
            let replacing = SUCCESSORS.iter().filter(|other| other.replaces(section));
            replacing.for_each(|other| self.move_back(other, section));
        }
    }

    /// Does nothing if the document has a key with no place in `section`. The clash is then reported.
    fn move_back(&mut self, successor: &'static Successor, section: &[&str]) {
        let Some(at) = self.0.iter().position(|own| successor.describes(own)) else { return };
        let settings = self.0[at].entries().iter().filter(|(key, value)| {
            !matches!(key.as_str(), Some("apiVersion" | "kind")) && !value.leaves().is_empty()
        });
        let moved: Option<Vec<_>> = settings
            .map(|(key, value)| {
                let is_its_place = |field: &MovedField| {
                    field.form == Form::Same
                        && field.old.overlaps(section)
                        && field.new.keys() == [key.text()]
                };
                Some((successor.fields().find(is_its_place)?.old, value.clone()))
            })
            .collect();
        let Some(moved) = moved else { return };
        self.0.remove(at);
        moved.into_iter().for_each(|(path, value)| self.set(path.keys(), Some(value)));
    }

    /// The image of each component whose document names one.
    pub(in crate::talos) fn images(&self) -> Vec<(MovedField, Value)> {
        let images = MovedField::all().filter(|field| field.old.keys().last() == Some(&"image"));
        images.filter_map(|field| Some((field, self.successor(&field)?.clone()))).collect()
    }

    /// Puts back the images of the documents that patches have deleted. Talos would otherwise run
    /// its own default versions, and not the project's.
    pub(in crate::talos) fn restore_images(&mut self, images: Vec<(MovedField, Value)>) {
        for (field, image) in images {
            let has_document = self.0.iter().any(|own| field.document.describes(own));
            // Talos rejects an `install` section that names no disk.
            let is_unwanted = field.old.overlaps(&INSTALL) && self.main().at(&INSTALL).is_none();
            if !has_document && !is_unwanted && self.main().at(field.old.keys()).is_none() {
                self.set(field.old.keys(), Some(image));
            }
        }
    }
}
