//! Evaluates a selector in three-valued logic, where `None` is unknown.

use std::borrow::Cow;
use std::cmp::Ordering;

use crate::field::{Candidate, Field};
use crate::like::Pattern;
use crate::number::{Number, Operator};

#[derive(Clone, Debug)]
pub(crate) enum Expression {
    Boolean(bool),
    Number(Number),
    Text(String),
    Field(Field),
    Negate(Box<Self>),
    /// Applied from left to right.
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
    Compare(Comparison, Box<[Self; 2]>),
    /// The value, then its bounds.
    Between {
        operands: Box<[Self; 3]>,
        is_negated: bool,
    },
    /// The choices are sorted. `NOT IN` and `NOT LIKE` are not the negations of `IN` and `LIKE`:
    /// on a value that is not text, all four are false.
    In {
        operand: Box<Self>,
        choices: Vec<String>,
        is_negated: bool,
    },
    Like {
        operand: Box<Self>,
        pattern: Pattern,
        is_negated: bool,
    },
    IsNull(Box<Self>),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

pub(crate) enum Value<'a> {
    Null,
    Boolean(bool),
    Number(Number),
    Text(Cow<'a, str>),
    /// Present, and comparable with nothing: binary data, or the sum of a number and a text.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    pub const SIGNS: [(&str, Self); 6] = [
        ("=", Self::Equal),
        ("<>", Self::Unequal),
        ("<", Self::Less),
        ("<=", Self::AtMost),
        (">", Self::Greater),
        (">=", Self::AtLeast),
    ];

    pub fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::Unequal)
    }

    fn apply(self, left: &Value, right: &Value) -> Option<bool> {
        let order = match (left, right) {
            (Value::Null, _) | (_, Value::Null) => return None,
            (Value::Number(left), Value::Number(right)) => left.compare(*right),
            (Value::Text(left), Value::Text(right)) if self.is_equality() => Some(left.cmp(right)),
            (Value::Boolean(left), Value::Boolean(right)) if self.is_equality() => {
                Some(left.cmp(right))
            }
            // The specification makes every comparison of unlike types false, `<>` too.
            _ => return Some(false),
        };
        Some(order.map_or(self == Self::Unequal, |order| match order {
            Ordering::Less => matches!(self, Self::Less | Self::AtMost | Self::Unequal),
            Ordering::Equal => matches!(self, Self::Equal | Self::AtMost | Self::AtLeast),
            Ordering::Greater => matches!(self, Self::Greater | Self::AtLeast | Self::Unequal),
        }))
    }
}

impl Expression {
    pub fn truth(&self, candidate: &Candidate) -> Option<bool> {
        let truth_of = |operand: &Self| operand.truth(candidate);
        match self {
            Self::Compare(comparison, sides) => {
                comparison.apply(&sides[0].value(candidate), &sides[1].value(candidate))
            }
            Self::Between {
                operands,
                is_negated,
            } => {
                let [value, low, high] =
                    operands.each_ref().map(|operand| operand.value(candidate));
                let (to_low, to_high) = match is_negated {
                    false => (Comparison::AtLeast, Comparison::AtMost),
                    true => (Comparison::Less, Comparison::Greater),
                };
                combine(
                    *is_negated,
                    [to_low.apply(&value, &low), to_high.apply(&value, &high)],
                )
            }
            Self::In {
                operand,
                choices,
                is_negated,
            } => operand.test_text(candidate, |text| {
                choices
                    .binary_search_by(|choice| choice.as_str().cmp(text))
                    .is_ok()
                    != *is_negated
            }),
            Self::Like {
                operand,
                pattern,
                is_negated,
            } => operand.test_text(candidate, |text| pattern.matches(text) != *is_negated),
            Self::IsNull(operand) => Some(matches!(operand.value(candidate), Value::Null)),
            Self::Not(operand) => truth_of(operand).map(|truth| !truth),
            Self::All(operands) => combine(false, operands.iter().map(truth_of)),
            Self::Any(operands) => combine(true, operands.iter().map(truth_of)),
            Self::Boolean(_)
            | Self::Number(_)
            | Self::Text(_)
            | Self::Field(_)
            | Self::Negate(_)
            | Self::Arithmetic(..) => match self.value(candidate) {
                Value::Boolean(truth) => Some(truth),
                _ => None,
            },
        }
    }

    fn value<'a>(&'a self, candidate: &Candidate<'a>) -> Value<'a> {
        match self {
            Self::Boolean(truth) => Value::Boolean(*truth),
            Self::Number(number) => Value::Number(*number),
            Self::Text(text) => Value::Text(text.into()),
            Self::Field(field) => field.read(candidate),
            Self::Negate(operand) => operand.value(candidate).map_number(Number::negated),
            Self::Arithmetic(first, steps) => {
                let first = first.value(candidate).map_number(|number| number);
                steps.iter().fold(first, |left, (operator, right)| {
                    match (left, right.value(candidate)) {
                        (Value::Null, _) | (_, Value::Null) => Value::Null,
                        (Value::Number(left), Value::Number(right)) => left
                            .apply(*operator, right)
                            .map_or(Value::Null, Value::Number),
                        _ => Value::Other,
                    }
                })
            }
            _ => self.truth(candidate).map_or(Value::Null, Value::Boolean),
        }
    }

    fn test_text(&self, candidate: &Candidate, test: impl Fn(&str) -> bool) -> Option<bool> {
        match self.value(candidate) {
            Value::Null => None,
            Value::Text(text) => Some(test(&text)),
            _ => Some(false),
        }
    }
}

impl Value<'_> {
    fn map_number(self, change: fn(Number) -> Number) -> Self {
        match self {
            Self::Null => Self::Null,
            Self::Number(number) => Self::Number(change(number)),
            _ => Self::Other,
        }
    }
}

/// `OR` when `decisive` is true, and `AND` when it is false.
fn combine(decisive: bool, truths: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut otherwise = Some(!decisive);
    for truth in truths {
        match truth {
            Some(truth) if truth == decisive => return Some(decisive),
            Some(_) => {}
            None => otherwise = None,
        }
    }
    otherwise
}
