//! What a step of a plan, or a note about it, refers to.

use std::fmt;

use serde::{Serialize, Serializer};

use super::{Name, NodeName};

/// Names are unique only within a kind: a node may be called like its cluster's network.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    /// A node, or the machine that it runs on.
    Node(NodeName),
    /// A cloud resource that machines share, such as a firewall.
    Resource(String),
    Image(String),
    Addon(String),
    /// An object in Kubernetes that comes from a manifest.
    Object(String),
    Cluster(Name),
}

impl Subject {
    pub fn is_node(&self, name: &NodeName) -> bool {
        matches!(self, Self::Node(own) if own == name)
    }
}

impl From<&NodeName> for Subject {
    fn from(name: &NodeName) -> Self {
        Self::Node(name.clone())
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Node(name) => name.fmt(f),
            Self::Resource(name) | Self::Image(name) | Self::Addon(name) | Self::Object(name) => {
                name.fmt(f)
            }
            Self::Cluster(name) => name.fmt(f),
        }
    }
}

/// JSON shows only the name.
impl Serialize for Subject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
