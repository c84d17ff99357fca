// A library with no code. Whoever opens it finds the symbols of the one that it depends on. It lies where
// packages look for ONNX Runtime's library, and a copy of it stays right when Sardonyx is upgraded.
