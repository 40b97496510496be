//! `LIKE` patterns.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    Exactly(char),
    AnyOne,
    AnyRun,
}

#[derive(Clone, Debug)]
pub(crate) struct Pattern(Vec<Part>);

impl Pattern {
    /// `None` if the pattern ends in its escape character.
    pub fn new(pattern: &str, escape: Option<char>) -> Option<Self> {
        let mut parts = Vec::new();
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            parts.push(match character {
                _ if Some(character) == escape => Part::Exactly(characters.next()?),
                '_' => Part::AnyOne,
                '%' => Part::AnyRun,
                _ => Part::Exactly(character),
            });
        }
        Some(Self(parts))
    }

    /// Takes at most the text's length times the pattern's, because only the latest `%` is ever
    /// tried again: whatever an earlier one could swallow, the latest can too.
    pub fn matches(&self, text: &str) -> bool {
        let (mut parts, mut rest) = (self.0.as_slice(), text.chars());
        let mut retry = None;
        loop {
            match parts {
                [Part::AnyRun] => return true,
                [Part::AnyRun, after @ ..] => {
                    parts = after;
                    retry = Some((after, rest.clone()));
                    continue;
                }
                _ => {}
            }
            let Some(character) = rest.next() else {
                return parts.is_empty();
            };
            match (parts, &mut retry) {
                ([Part::AnyOne, after @ ..], _) => parts = after,
                ([Part::Exactly(wanted), after @ ..], _) if *wanted == character => parts = after,
                (_, Some((after_run, from))) => {
                    from.next();
                    (parts, rest) = (after_run, from.clone());
                }
                (_, None) => return false,
            }
        }
    }
}
