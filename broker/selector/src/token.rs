//! Splits a selector into tokens.

use crate::Fault;
use crate::number::Number;

const KEYWORDS: [&str; 11] = [
    "NULL", "TRUE", "FALSE", "NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE",
];
/// Longer ones first.
const SIGNS: [&str; 14] = [
    "<>", "<=", ">=", "<", ">", "=", "+", "-", "*", "/", "%", "(", ")", ",",
];

#[derive(Clone, Debug)]
pub(crate) enum Token {
    /// A keyword, in capitals, or a sign.
    Symbol(&'static str),
    Identifier(String),
    Text(String),
    Number(Number),
    End,
}

/// The tokens with their byte offsets. The last is [`Token::End`].
pub(crate) fn tokenize(text: &str) -> Result<Vec<(usize, Token)>, Fault> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let offset = text.len() - rest.len();
        let (token, length) = next_token(first, rest).map_err(|problem| Fault(offset, problem))?;
        tokens.push((offset, token));
        rest = rest[length..].trim_start();
    }
    tokens.push((text.len(), Token::End));
    Ok(tokens)
}

fn next_token(first: char, rest: &str) -> Result<(Token, usize), String> {
    let is_digit = |character: char| character.is_ascii_digit();
    if first == '\'' {
        quoted(rest, '\'').map(|(text, length)| (Token::Text(text), length))
    } else if first == '"' {
        // As in SQL and Qpid JMS; AMQP properties often have names such as `content-kind`.
        quoted(rest, '"').map(|(name, length)| (Token::Identifier(name), length))
    } else if rest.strip_prefix('.').unwrap_or(rest).starts_with(is_digit) {
        number(rest)
    } else if is_identifier_part(first) {
        let word = rest
            .split(|next| !is_identifier_part(next))
            .next()
            .unwrap_or(rest);
        let keyword = KEYWORDS
            .into_iter()
            .find(|keyword| keyword.eq_ignore_ascii_case(word));
        let token = keyword.map_or_else(|| Token::Identifier(word.to_owned()), Token::Symbol);
        Ok((token, word.len()))
    } else if let Some(sign) = SIGNS.into_iter().find(|sign| rest.starts_with(sign)) {
        Ok((Token::Symbol(sign), sign.len()))
    } else {
        let advice = match first {
            '!' => "write `<>` or `NOT`",
            '&' | '|' => "write `AND` or `OR`",
            '.' => "put a name with dots in double quotes",
            _ => "put text in single quotes",
        };
        Err(format!("{first:?} has no meaning here; {advice}"))
    }
}

/// Java's letters, digits, currency signs, connectors and combining marks.
fn is_identifier_part(character: char) -> bool {
    character.is_alphanumeric()
        || matches!(character, '_' | '$' | '¢'..='¥' | '₠'..='⃀' | '‿' | '⁀' | '\u{300}'..='\u{36f}')
}

/// The text between quotes, in which a doubled quote stands for one, and the length of it all.
fn quoted(whole: &str, quote: char) -> Result<(String, usize), String> {
    let mut text = String::new();
    let mut rest = &whole[1..];
    loop {
        let unclosed =
            || format!("this {quote} is never closed; double one that is part of the text");
        let (part, after) = rest.split_once(quote).ok_or_else(unclosed)?;
        text.push_str(part);
        match after.strip_prefix(quote) {
            Some(after) => rest = after,
            None => return Ok((text, whole.len() - after.len())),
        }
        text.push(quote);
    }
}

fn number(rest: &str) -> Result<(Token, usize), String> {
    let is_hexadecimal = rest.starts_with("0x") || rest.starts_with("0X");
    let mut previous = ' ';
    let end = rest.find(|next: char| {
        let signs_exponent =
            matches!(next, '+' | '-') && matches!(previous, 'e' | 'E') && !is_hexadecimal;
        previous = next;
        !(next.is_ascii_alphanumeric() || matches!(next, '.' | '_') || signs_exponent)
    });
    let literal = &rest[..end.unwrap_or(rest.len())];
    let number = Number::parse(literal).ok_or(
        "this is not a number that Java accepts, or is too large; write one such as 57, 0x1d or 5.7e3",
    )?;
    Ok((Token::Number(number), literal.len()))
}
