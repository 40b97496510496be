//! Destination name patterns, in which `*` matches any run of characters.

/// Whether `name` fits `pattern`, in time proportional to their lengths.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    name.strip_prefix(prefix)
        .and_then(|name| name.strip_suffix(suffix))
        .and_then(|name| {
            middle
                .split('*')
                .try_fold(name, |name, part| Some(name.split_once(part)?.1))
        })
        .is_some()
}

/// Orders patterns: more literal characters win, then fewer stars.
pub(crate) fn specificity(pattern: &str) -> (usize, std::cmp::Reverse<usize>) {
    let stars = pattern.matches('*').count();
    (pattern.chars().count() - stars, std::cmp::Reverse(stars))
}

/// A name as it must be spelled inside an environment variable's name.
pub(crate) fn variable_spelling(name: &str) -> String {
    name.chars()
        .map(|character| match character {
            '*' => '*',
            _ if character.is_alphanumeric() => character.to_ascii_uppercase(),
            _ => '_',
        })
        .collect()
}
