// Package api tests the gRPC API, the Go client, the CLI, the mirror, the metrics and the packages on real processes.
package api
