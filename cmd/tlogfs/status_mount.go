package main

import (
	"encoding/json"
	"errors"
	iofs "io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine/meta"
)

// maxXattrBytes is the kernel's bound on the value of an extended attribute.
const maxXattrBytes = 64 << 10

// onlyMountReaches reports whether a path is in a mount that has no socket which the user may open, and no other way is given.
func (c *connection) onlyMountReaches(path string) bool {
	if len(c.Server) > 0 || c.Socket != "" || c.Data != "" {
		return false
	}
	socket, _ := locateInMount(path, true)
	if _, isClient := parseClientSource(socket); isClient {
		return c.Certs == "" || c.Name == ""
	}
	return socket != "" && unix.Access(socket, unix.W_OK) != nil
}

// printFromMount says what the mount shows the user: a log, or the logs that they may read below a directory.
func (c *statusCommand) printFromMount(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		report, err := reportFromMount(path, path)
		if err != nil {
			return err
		}
		return c.printLog(report)
	}
	logs := []*logReport{}
	failure := iofs.WalkDir(os.DirFS(path), ".", func(name string, entry iofs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var report *logReport
			if report, err = reportFromMount(filepath.Join(path, name), name); err == nil {
				logs = append(logs, report)
			}
		}
		if name != "." && (errors.Is(err, iofs.ErrPermission) || errors.Is(err, iofs.ErrNotExist)) {
			return nil
		}
		return err
	})
	if c.JSON {
		return errors.Join(failure, printJSON(map[string]any{"logs": logs}))
	}
	return errors.Join(failure, printLogs(logs))
}

func reportFromMount(path, shownAs string) (*logReport, error) {
	encoded := make([]byte, maxXattrBytes)
	n, err := unix.Getxattr(path, meta.ControlPrefix+"status", encoded)
	if err != nil {
		return nil, err
	}
	report := &logReport{jsonPath: newJSONPath(shownAs)}
	return report, json.Unmarshal(encoded[:n], &report.Status)
}
