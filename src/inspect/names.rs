//! Readable names for functions and kernels, which stay the same from build to build.

use std::path::Path;
use std::sync::LazyLock;

use cpp_demangle::{DemangleOptions, Symbol};
use regex::Regex;

/// How PyTorch's templates name the operation that a general kernel applies.
static OPERATION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\w*(Functor|Ops|_kernel|_cuda)\w*").expect("the pattern is fixed"));
static CLOSURE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(::)?\{\{?(closure|shim|vtable|reify)[^}]*\}\}?").expect("the pattern is fixed"));

pub struct Function {
    pub name: String,
    /// Those of its type and its trait. Empty unless it is Rust's.
    pub crates: Vec<String>,
}

pub fn function(symbol: &str) -> Function {
    let is_rust = symbol.starts_with("_R") || symbol.contains("17h");
    match rustc_demangle::try_demangle(symbol) {
        Ok(demangled) if is_rust => of_rust(&CLOSURE.replace_all(&format!("{demangled:#}"), "")),
        _ => Function { name: without_arguments(&of_cpp(symbol)), crates: Vec::new() },
    }
}

/// A lambda or a comprehension is one with the function that it stands in.
pub fn python_function(module: &Path, name: &str) -> String {
    let module = module.with_extension("").to_string_lossy().into_owned();
    let parts = module.split('/').chain(name.split('.'));
    Vec::from_iter(parts.filter(|part| !["", ".", "__init__"].contains(part) && !part.starts_with('<'))).join(".")
}

pub fn kernel(symbol: &str) -> String {
    let whole = of_cpp(symbol);
    let arguments = whole.split_once('<').unwrap_or_default().1;
    let operations = OPERATION.find_iter(arguments).map(|found| found.as_str());
    match operations.filter(|name| !name.starts_with("gpu_kernel")).last() {
        Some(operation) => format!("{}<{operation}>", without_arguments(&whole)),
        None => without_arguments(&whole),
    }
}

fn of_cpp(symbol: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type();
    // Without its prefix, a plain name such as `f` would be read as a type.
    let parsed = Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"));
    let demangled = parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok());
    demangled.map_or(symbol.to_owned(), |name| name.replace("(anonymous namespace)::", ""))
}

/// `<Type as Trait>::method` becomes `Type::method`, or `Trait::method` for a type without a path.
fn of_rust(whole: &str) -> Function {
    let crate_of = |path: &str| Some(path.split_once("::")?.0.to_owned());
    let Some((inner, method)) = whole.strip_prefix('<').and_then(split_at_closing) else {
        let name = without_arguments(whole);
        return Function { crates: Vec::from_iter(crate_of(&name)), name };
    };
    let inner = without_arguments(inner);
    let plain = |path| {
        str::trim_start_matches(path, |c: char| !c.is_alphabetic())
            .trim_start_matches("mut ")
            .trim_start_matches("dyn ")
    };
    let paths: Vec<&str> = inner.split(" as ").map(plain).filter(|path| path.contains("::")).collect();
    let name = format!("{}{}", paths.first().unwrap_or(&inner.as_str()), without_arguments(method));
    // Without a path it is one of the language's own types.
    let crates = if paths.is_empty() { vec!["core".into()] } else { paths.into_iter().filter_map(crate_of).collect() };
    Function { name, crates }
}

/// What lies before and after the `>` that closes an earlier `<`.
fn split_at_closing(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1;
    for (place, sign) in text.match_indices(['<', '>']).filter(|&(place, _)| !text[..place].ends_with('-')) {
        depth += if sign == "<" { 1 } else { -1 };
        if depth == 0 {
            return Some((&text[..place], &text[place + 1..]));
        }
    }
    None
}

fn without_arguments(mut text: &str) -> String {
    let mut name = String::new();
    while let Some((before, rest)) = text.split_once('<')
        && let Some((_, after)) = split_at_closing(rest)
    {
        name += before.trim_end_matches("::");
        text = after;
    }
    name + text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rust_function_has_one_name_in_both_manglings() {
        for (symbol, name, crates) in [
            ("_ZN5ferry6sample5top_p17h0123456789abcdefE.llvm.77", "ferry::sample::top_p", "ferry"),
            ("_ZN5ferry4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE", "ferry::main", "ferry"),
            ("_RNCNvCs1234_5ferry4main0B3_", "ferry::main", "ferry"),
            ("_RINvNtC3std3mem8align_ofNtC5ferry5CacheE", "std::mem::align_of", "std"),
            ("_ZN4ggml7compute6mul_atIfEEvi", "ggml::compute::mul_at", ""),
            ("_ZN4ggml4initE", "ggml::init", ""),
            ("f", "f", ""),
        ] {
            let found = function(symbol);
            assert_eq!((found.name.as_str(), found.crates.join(" ").as_str()), (name, crates));
        }
    }

    #[test]
    fn a_method_is_of_its_type_and_of_its_trait() {
        for (whole, name, crates) in [
            ("<ferry::Gated as harness::Decoder>::step", "ferry::Gated::step", "ferry harness"),
            (
                "<alloc::vec::Vec<T> as core::From<fn() -> ferry::Id>>::from::<u8>",
                "alloc::vec::Vec::from",
                "alloc core",
            ),
            ("<&mut F as ferry::Sampler<T>>::draw", "ferry::Sampler::draw", "ferry"),
            ("<[f32]>::sort_by::<ferry::top_p>", "[f32]::sort_by", "core"),
            ("core::slice::<impl [T]>::sort_by", "core::slice::sort_by", "core"),
        ] {
            let found = of_rust(whole);
            assert_eq!((found.name.as_str(), found.crates.join(" ").as_str()), (name, crates));
        }
    }

    #[test]
    fn a_kernel_is_named_by_what_it_does() {
        let add = "_ZN2at6native29vectorized_elementwise_kernelILi8ENS0_15CUDAFunctor_addIN3c108BFloat16EEESt5arrayIPcLm3EEEEviT0_T1_";
        assert_eq!(kernel(add), "at::native::vectorized_elementwise_kernel<CUDAFunctor_add>");
        assert_eq!(kernel("cast_bf16_f32"), "cast_bf16_f32");
    }
}
