//! A second try that is written out: the call that has failed stands again where its failure is handled.

use super::{Hit, Scope};
use crate::conditions::{self, Sign};
use crate::syntax::{self, Assign, Block, Call, Choice, Node, Span, Try};
use crate::words::{self, identifiers, shares_identifier};
use crate::{Language, Mechanism};

/// Calls that both the success and the failure of something else may well make.
const INCIDENTAL: &str = "get set add put remove write flush emit notify stop reset clear done cancel resolve reject \
    callback cb next end destroy commit count record update mark assert close to as of complete";

pub fn find(scope: &Scope) -> Option<Hit> {
    let mut blocks = scope.nodes.iter().flat_map(|node| node.blocks()).chain([&scope.function.body]);
    let (first, again) = blocks.find_map(|block| in_block(scope, block))?;
    let span = first.span.start..again.span.end;
    Some(Hit { start: again.span.start, ..Hit::new(&span, Mechanism::Loop, Some(true), None) })
}

fn in_block<'a>(scope: &Scope, block: &'a Block) -> Option<(&'a Call, &'a Call)> {
    // The last operation, and the variables that hold its result.
    let mut last: Option<(&Call, &str)> = None;
    block.iter().find_map(|node| {
        match node {
            Node::Call(call) if scope.is_operation(call) && !scope.file.at(&call.name).starts_with("as_") => {
                last = Some((call, ""));
            }
            Node::Assign(assign) => {
                let held = last.as_mut().filter(|(call, _)| assign.value.contains(&call.span.start));
                held.into_iter().for_each(|(_, result)| *result = scope.file.at(&assign.target));
            }
            Node::Choice(choice) => {
                return last.take().and_then(|(first, result)| in_choice(scope, first, result, choice));
            }
            Node::Try(attempt) => return in_try(scope, attempt),
            _ => {}
        }
        None
    })
}

fn in_choice<'a>(scope: &Scope, first: &'a Call, result: &str, choice: &'a Choice) -> Option<(&'a Call, &'a Call)> {
    let tests_it = |span: &Span| span.contains(&first.span.start) || shares_identifier(scope.file.at(span), result);
    choice.subject.iter().chain(choice.arms.iter().map(|(condition, _)| condition)).any(tests_it).then_some(())?;
    let arms = choice.arms.iter().zip(conditions::of_arms(scope.file, choice));
    arms.filter(|(_, sign)| *sign == Sign::Failed).find_map(|((_, handler), _)| repeated(scope, first, handler))
}

fn in_try<'a>(scope: &Scope, attempt: &'a Try) -> Option<(&'a Call, &'a Call)> {
    let mut calls = attempt.body.iter().filter_map(|node| if let Node::Call(call) = node { Some(call) } else { None });
    let first = calls.rfind(|call| scope.is_operation(call))?;
    let is_failure = |types: &Span| conditions::of_handler(scope.file.at(types)) == Sign::Failed;
    let mut handlers = attempt.handlers.iter().filter(|(types, _)| is_failure(types));
    handlers.find_map(|(_, handler)| {
        repeated(scope, first, handler).filter(|_| !has_other_input(scope, first, &attempt.body, handler))
    })
}

/// The handler gives each argument a value of its own, and they are not all those that the failed call had.
fn has_other_input(scope: &Scope, call: &Call, body: &Block, handler: &Block) -> bool {
    let values = |block: &Block| -> Option<Vec<Vec<&str>>> {
        let nodes = syntax::all([block]);
        let value = |argument: &Span| {
            let assign = syntax::assignments(&nodes).find(|it| scope.file.at(&it.target) == scope.file.at(argument))?;
            Some(identifiers(scope.file.at(&assign.value)).collect())
        };
        call.arguments.iter().map(value).collect()
    };
    values(body).zip(values(handler)).is_some_and(|(first, second)| first != second)
}

/// Whether `again` handles the failure of something else that was tried instead, as in "update, or else insert, or else
/// update".
fn follows_fallback(scope: &Scope, again: &Call, handler: &Block) -> bool {
    let has_it = |block: &Block| syntax::calls(&syntax::all([block])).any(|it| it.span == again.span);
    let is_other = |call: &Call| scope.is_operation(call) && scope.file.at(&call.span) != scope.file.at(&again.span);
    // One that is given the first failure only sorts it.
    let is_given_failure = |call: &Call| call.arguments.iter().any(|it| words::tells_of_failure(scope.file.at(it)));
    let nodes = syntax::all([handler]);
    nodes.iter().any(|node| match node {
        Node::Try(it) => {
            it.handlers.iter().any(|(_, block)| has_it(block)) && syntax::calls(&syntax::all([&it.body])).any(is_other)
        }
        Node::Choice(it) => {
            it.arms.iter().zip(conditions::of_arms(scope.file, it)).any(|((condition, block), sign)| {
                let is_tested = |it: &Assign| {
                    it.value.end <= condition.end
                        && shares_identifier(scope.file.at(&it.target), scope.file.at(condition))
                        && syntax::calls(&nodes)
                            .any(|call| call.span == it.value && is_other(call) && !is_given_failure(call))
                };
                sign == Sign::Failed && has_it(block) && syntax::assignments(&nodes).any(is_tested)
            })
        }
        _ => false,
    })
}

fn repeated<'a>(scope: &Scope, first: &'a Call, handler: &'a Block) -> Option<(&'a Call, &'a Call)> {
    let file = scope.file;
    let (text, verb) = (file.at(&first.span), words::parts(file.at(&first.name)).next()?);
    let is_incidental = words::is_in(verb, INCIDENTAL) && (first.arguments.len() < 2 || verb != "get");
    let is_constructor = verb.starts_with(char::is_uppercase) && file.language != Language::Go;
    // Strings cannot be compared, since they have been blanked.
    (!is_incidental && !is_constructor && !text.contains('"')).then_some(())?;
    // One that only works out another call's argument is not what has failed.
    let is_argument = |call: &Call| {
        scope.calls.iter().any(|(other, _)| {
            other.closures.is_empty() && other.arguments.iter().any(|it| it.contains(&call.span.start))
        })
    };
    let is_same = |call: &&Call| identifiers(file.at(&call.span)).eq(identifiers(text));
    syntax::calls(&syntax::all([handler]))
        .find(|call| is_same(call) && !is_argument(call) && !follows_fallback(scope, call, handler))
        .map(|again| (first, again))
}
