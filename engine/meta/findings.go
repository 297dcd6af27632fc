package meta

// Finding is something that an operator should know about a log.
type Finding struct{ Path, Text string }

// Report is the outcome of verifying a data directory.
type Report struct {
	Logs     int
	Bytes    uint64
	Findings []Finding
}
