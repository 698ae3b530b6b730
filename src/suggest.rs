//! "Did you mean" for names that the user mistyped.

const MAX_LISTED: usize = 30;

/// Returns the candidate that the user most likely meant by `typed`.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Only the part after a shared prefix such as `siderolabs/` tells names apart.
    let fold = |name: &str| name.rsplit('/').next().unwrap_or(name).to_lowercase();
    let typed = fold(typed);
    if typed.len() > 200 {
        return None;
    }
    let tolerated = (typed.len() / 3).max(1).min(typed.len().saturating_sub(1));
    candidates
        .into_iter()
        .filter_map(|candidate| {
            let folded = fold(candidate);
            let edits = strsim::osa_distance(&typed, &folded);
            let partial = typed.len().min(folded.len()) >= 4
                && (folded.contains(&typed) || typed.contains(&folded));
            (edits <= tolerated || partial).then_some((edits, candidate))
        })
        .min()
        .map(|(_, candidate)| candidate)
}

/// A hint that names the nearest candidate, or else lists them.
pub fn choice<S: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let candidates: Vec<S> = candidates.into_iter().collect();
    let names: Vec<&str> = candidates.iter().map(AsRef::as_ref).collect();
    choice_among(typed, &names)
}

fn choice_among(typed: &str, names: &[&str]) -> String {
    match nearest(typed, names.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if names.is_empty() => "there are none to choose from".into(),
        None if names.len() > MAX_LISTED => {
            format!("choose one of: {}, ...", names[..MAX_LISTED].join(", "))
        }
        None => format!("choose one of: {}", names.join(", ")),
    }
}

/// Lists alternatives as in `a, b or c`.
pub fn one_of(names: &[impl std::borrow::Borrow<str>]) -> String {
    match names {
        [others @ .., last] if !others.is_empty() => {
            format!("{} or {}", others.join(", "), last.borrow())
        }
        _ => names.concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_typos_and_parts_but_not_strangers() {
        let names = ["siderolabs/iscsi-tools", "siderolabs/qemu-guest-agent", "siderolabs/zfs"];
        for (typed, expected) in [
            ("siderolabs/iscsi-tool", Some(names[0])),
            ("ISCSI-tools", Some(names[0])),
            ("qemu", Some(names[1])),
            ("siderolabs/zsf", Some(names[2])),
            ("siderolabs/tailscale", None),
        ] {
            assert_eq!(nearest(typed, names), expected, "{typed}");
        }
    }
}
