//! Builds an expression from tokens, refusing what could never be a condition.

use crate::expression::{Comparison, Expression};
use crate::field::Field;
use crate::like::Pattern;
use crate::number::Operator;
use crate::token::{Token, tokenize};
use crate::{Fault, MAX_DEPTH, MAX_LENGTH};

type Parsed = Result<Expression, Fault>;

/// The condition, and whether it reads the delivery count.
pub(crate) fn parse(text: &str) -> Result<(Expression, bool), Fault> {
    if text.len() > MAX_LENGTH {
        let problem = format!("it is longer than {MAX_LENGTH} bytes; shorten it");
        return Err(Fault(MAX_LENGTH, problem));
    }
    let mut tokens = tokenize(text)?;
    if tokens.len() == 1 {
        return Ok((Expression::Boolean(true), false));
    }
    tokens.reverse();
    let mut parser = Parser {
        tokens,
        depth: 0,
        reads_delivery_count: false,
    };
    let condition = parser.typed(Type::Condition, Parser::or)?;
    match parser.peek() {
        Token::End => Ok((condition, parser.reads_delivery_count)),
        _ => Err(parser.expected("`AND`, `OR` or the end")),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Condition,
    Number,
    Text,
}

impl Type {
    /// `None` for a field, whose type only a message can tell.
    fn of(expression: &Expression) -> Option<Self> {
        use Expression as E;
        match expression {
            E::Field(_) => None,
            E::Text(_) => Some(Self::Text),
            E::Number(_) | E::Negate(_) | E::Arithmetic(..) => Some(Self::Number),
            _ => Some(Self::Condition),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Condition => "a condition",
            Self::Number => "a number",
            Self::Text => "text",
        }
    }

    fn require(self, offset: usize, expression: Expression) -> Parsed {
        match Self::of(&expression).filter(|found| *found != self) {
            None => Ok(expression),
            Some(found) => Err(Fault(
                offset,
                format!("expected {}, not {}", self.name(), found.name()),
            )),
        }
    }
}

struct Parser {
    /// The next one last. [`Token::End`] is never taken.
    tokens: Vec<(usize, Token)>,
    depth: usize,
    reads_delivery_count: bool,
}

impl Parser {
    fn or(&mut self) -> Parsed {
        self.joined("OR", Self::and, Expression::Any)
    }

    fn and(&mut self) -> Parsed {
        self.joined("AND", Self::not, Expression::All)
    }

    fn joined(
        &mut self,
        keyword: &str,
        operand: fn(&mut Self) -> Parsed,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let (offset, first) = (self.offset(), operand(self)?);
        if !self.is_at(keyword) {
            return Ok(first);
        }
        let mut operands = vec![Type::Condition.require(offset, first)?];
        while self.take(keyword) {
            operands.push(self.typed(Type::Condition, operand)?);
        }
        Ok(join(operands))
    }

    fn not(&mut self) -> Parsed {
        if !self.is_at("NOT") {
            return self.predicate();
        }
        let operand = self.nested(|parser| parser.typed(Type::Condition, Self::not))?;
        Ok(Expression::Not(Box::new(operand)))
    }

    fn predicate(&mut self) -> Parsed {
        let (offset, left) = (self.offset(), self.sum()?);
        match self.take_one_of(&Comparison::SIGNS) {
            Some(comparison) => self.comparison(offset, left, comparison),
            None => self.keyword_predicate(offset, left),
        }
    }

    fn comparison(&mut self, offset: usize, left: Expression, comparison: Comparison) -> Parsed {
        let sides = if comparison.is_equality() {
            let (offset, right) = (self.offset(), self.sum()?);
            match Type::of(&left) {
                Some(known) => [left, known.require(offset, right)?],
                None => [left, right],
            }
        } else {
            [
                Type::Number.require(offset, left)?,
                self.typed(Type::Number, Self::sum)?,
            ]
        };
        Ok(Expression::Compare(comparison, Box::new(sides)))
    }

    fn keyword_predicate(&mut self, offset: usize, left: Expression) -> Parsed {
        let is_null_test = self.take("IS");
        let is_negated = self.take("NOT");
        let predicate = if is_null_test {
            self.expect("NULL")?;
            Expression::IsNull(Box::new(left))
        } else if self.take("BETWEEN") {
            let value = Type::Number.require(offset, left)?;
            let low = self.typed(Type::Number, Self::sum)?;
            self.expect("AND")?;
            let operands = Box::new([value, low, self.typed(Type::Number, Self::sum)?]);
            return Ok(Expression::Between {
                operands,
                is_negated,
            });
        } else if self.take("IN") {
            return Ok(Expression::In {
                operand: Box::new(Type::Text.require(offset, left)?),
                choices: self.list()?,
                is_negated,
            });
        } else if self.take("LIKE") {
            return Ok(Expression::Like {
                operand: Box::new(Type::Text.require(offset, left)?),
                pattern: self.pattern()?,
                is_negated,
            });
        } else if is_negated {
            return Err(self.expected("`BETWEEN`, `IN` or `LIKE`"));
        } else {
            left
        };
        Ok(if is_negated {
            Expression::Not(Box::new(predicate))
        } else {
            predicate
        })
    }

    fn list(&mut self) -> Result<Vec<String>, Fault> {
        self.expect("(")?;
        let mut choices = vec![self.text()?];
        while self.take(",") {
            choices.push(self.text()?);
        }
        self.expect(")")?;
        choices.sort_unstable();
        Ok(choices)
    }

    fn pattern(&mut self) -> Result<Pattern, Fault> {
        let (offset, pattern) = (self.offset(), self.text()?);
        let mut escape = None;
        if self.take("ESCAPE") {
            let wrong = Fault(self.offset(), "`ESCAPE` takes exactly one character".into());
            escape = Some(self.text()?.parse().map_err(|_| wrong)?);
        }
        let problem = "the pattern ends in its escape character; double that to match it";
        Pattern::new(&pattern, escape).ok_or_else(|| Fault(offset, problem.into()))
    }

    fn sum(&mut self) -> Parsed {
        self.chain(
            &[("+", Operator::Add), ("-", Operator::Subtract)],
            Self::product,
        )
    }

    fn product(&mut self) -> Parsed {
        use Operator::{Divide, Multiply, Remainder};
        self.chain(
            &[("*", Multiply), ("/", Divide), ("%", Remainder)],
            Self::signed,
        )
    }

    fn chain(&mut self, signs: &[(&str, Operator)], operand: fn(&mut Self) -> Parsed) -> Parsed {
        let (offset, first) = (self.offset(), operand(self)?);
        let mut steps = Vec::new();
        while let Some(operator) = self.take_one_of(signs) {
            steps.push((operator, self.typed(Type::Number, operand)?));
        }
        if steps.is_empty() {
            return Ok(first);
        }
        Ok(Expression::Arithmetic(
            Box::new(Type::Number.require(offset, first)?),
            steps,
        ))
    }

    fn signed(&mut self) -> Parsed {
        let is_negative = self.is_at("-");
        if !is_negative && !self.is_at("+") {
            return self.primary();
        }
        Ok(
            match self.nested(|parser| parser.typed(Type::Number, Self::signed))? {
                Expression::Number(number) if is_negative => Expression::Number(number.negated()),
                operand if is_negative => Expression::Negate(Box::new(operand)),
                operand => Expression::Arithmetic(Box::new(operand), Vec::new()),
            },
        )
    }

    fn primary(&mut self) -> Parsed {
        let value = match self.peek() {
            Token::Symbol("(") => {
                let inner = self.nested(Self::or)?;
                return self.expect(")").map(|()| inner);
            }
            Token::Symbol("TRUE") => Expression::Boolean(true),
            Token::Symbol("FALSE") => Expression::Boolean(false),
            Token::Symbol("NULL") => {
                let problem = "nothing equals NULL; write `IS NULL` or `IS NOT NULL`";
                return Err(Fault(self.offset(), problem.into()));
            }
            Token::Number(number) => Expression::Number(*number),
            Token::Text(text) => Expression::Text(text.clone()),
            Token::Identifier(name) => {
                let field = Field::named(name);
                self.reads_delivery_count |= field.is_delivery_count();
                Expression::Field(field)
            }
            Token::Symbol(_) | Token::End => return Err(self.expected("a name or a value")),
        };
        self.tokens.pop();
        Ok(value)
    }

    fn text(&mut self) -> Result<String, Fault> {
        match self
            .tokens
            .pop_if(|(_, token)| matches!(token, Token::Text(_)))
        {
            Some((_, Token::Text(text))) => Ok(text),
            _ => Err(self.expected("text in single quotes")),
        }
    }

    fn typed(&mut self, wanted: Type, parse: fn(&mut Self) -> Parsed) -> Parsed {
        wanted.require(self.offset(), parse(self)?)
    }

    /// Takes the token that opens a level, and parses what is inside.
    fn nested(&mut self, parse: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_DEPTH {
            let problem = format!("it nests more than {MAX_DEPTH} deep; remove some parentheses");
            return Err(Fault(self.offset(), problem));
        }
        self.tokens.pop();
        self.depth += 1;
        let inner = parse(self);
        self.depth -= 1;
        inner
    }

    fn peek(&self) -> &Token {
        self.tokens.last().map_or(&Token::End, |(_, token)| token)
    }

    fn offset(&self) -> usize {
        self.tokens.last().map_or(0, |(offset, _)| *offset)
    }

    fn is_at(&self, symbol: &str) -> bool {
        matches!(self.peek(), Token::Symbol(next) if *next == symbol)
    }

    fn take(&mut self, symbol: &str) -> bool {
        self.is_at(symbol) && self.tokens.pop().is_some()
    }

    fn take_one_of<T: Copy>(&mut self, meanings: &[(&str, T)]) -> Option<T> {
        let found = meanings.iter().find(|(symbol, _)| self.take(symbol));
        found.map(|(_, meaning)| *meaning)
    }

    fn expect(&mut self, symbol: &str) -> Result<(), Fault> {
        match self.take(symbol) {
            true => Ok(()),
            false => Err(self.expected(&format!("`{symbol}`"))),
        }
    }

    fn expected(&self, wanted: &str) -> Fault {
        let found = match self.peek() {
            Token::Symbol(symbol) => &format!("`{symbol}`"),
            Token::Identifier(_) => "a name",
            Token::Text(_) => "text",
            Token::Number(_) => "a number",
            Token::End => "the end",
        };
        Fault(self.offset(), format!("expected {wanted}, not {found}"))
    }
}
