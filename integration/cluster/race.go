package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
)

// RaceDetector reports whether the calling program was built with -race. If it was, [Binary] builds tlogfs so too.
func RaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// raceDir holds a file for each of the group's processes that has reported a data race.
func (g *Group) raceDir() string { return filepath.Join(g.Dir, ".races") }

func (g *Group) makeRaceDir() error {
	// Processes may run as other users.
	return errors.Join(os.Mkdir(g.raceDir(), 0o777), os.Chmod(g.raceDir(), 0o777))
}

// raceVariable sends race reports to files. The detector writes each report as it finds the race, so the
// report outlasts a SIGKILL, and no script can discard it with the process's standard error.
// By default the detector also sleeps for a second at exit, which would slow every run of the CLI.
func (g *Group) raceVariable() string {
	return fmt.Sprintf("GORACE=%s atexit_sleep_ms=0 log_path='%s'", os.Getenv("GORACE"), filepath.Join(g.raceDir(), "pid"))
}

// raceReports returns an error that holds every report so far, or nil if there is none.
func (g *Group) raceReports() error {
	files, err := os.ReadDir(g.raceDir())
	errs := []error{err}
	for _, file := range files {
		report, err := os.ReadFile(filepath.Join(g.raceDir(), file.Name()))
		errs = append(errs, err, fmt.Errorf("the race detector reported in %s:\n%s", file.Name(), report))
	}
	return errors.Join(errs...)
}
