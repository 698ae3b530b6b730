//! Runs many futures at once on the current task.
//!
//! Each future is boxed first. Without that, every call site would compile its own copy of the
//! join, which made up much of the release build's time.

use futures_util::future::{self, LocalBoxFuture};
use futures_util::stream::{self, StreamExt, TryStreamExt};

use crate::error::{self, Result};

fn boxed<'a, T>(
    futures: impl IntoIterator<Item: Future<Output = T> + 'a>,
) -> Vec<LocalBoxFuture<'a, T>> {
    futures.into_iter().map(|future| Box::pin(future) as LocalBoxFuture<T>).collect()
}

/// Returns the outputs in the order of `futures`.
pub fn join<'a, T: 'a>(
    futures: impl IntoIterator<Item: Future<Output = T> + 'a>,
) -> LocalBoxFuture<'a, Vec<T>> {
    Box::pin(future::join_all(boxed(futures)))
}

/// Lets every future finish, and returns every value or else every error.
pub fn all<'a, T: 'a>(
    futures: impl IntoIterator<Item: Future<Output = Result<T>> + 'a>,
) -> LocalBoxFuture<'a, Result<Vec<T>>> {
    let results = join(futures);
    Box::pin(async { error::all(results.await) })
}

/// Returns the first error, and drops the futures that are still running then.
pub fn try_join<'a, T: 'a>(
    futures: impl IntoIterator<Item: Future<Output = Result<T>> + 'a>,
) -> LocalBoxFuture<'a, Result<Vec<T>>> {
    Box::pin(future::try_join_all(boxed(futures)))
}

/// Like [`try_join`], with at most `limit` futures running at a time.
pub fn try_join_bounded<'a, T: 'a>(
    limit: usize,
    futures: impl IntoIterator<Item: Future<Output = Result<T>> + 'a>,
) -> LocalBoxFuture<'a, Result<Vec<T>>> {
    Box::pin(stream::iter(boxed(futures)).buffered(limit).try_collect())
}
