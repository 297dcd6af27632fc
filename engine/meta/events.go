package meta

// EventKind is what a watcher of a directory is told.
type EventKind string

// The kinds. A rotation is a rename and then a creation.
const (
	Created EventKind = "created"
	Removed EventKind = "removed"
	// Renamed also replaces any file that had the new name.
	Renamed EventKind = "renamed"
	// Missed says that some changes may have been left out. Listing the directory afterwards makes up for them.
	Missed EventKind = "missed"
)

// Event is a change of names in a directory that is watched.
type Event struct {
	Kind EventKind
	// Path leads from that directory to the file. For Renamed it is the new path, and OldPath the old one.
	Path, OldPath string
	File          Entry
}
