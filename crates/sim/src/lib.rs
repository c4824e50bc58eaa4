//! Executes AMDGPU waves on the host.
