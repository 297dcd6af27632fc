// Package mounthelper is mount.tlogfs, which mount(8) runs for a mount of type tlogfs. It turns the options into the
// environment of `tlogfs mount`, starts that as a daemon, and returns when the daemon is ready or has said why it is not.
package mounthelper

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// Usage is how mount(8) calls the helper.
const Usage = "usage: mount -t tlogfs HOST:PORT,...:/DIR MNT -o certs=DIR,name=NAME[,ro][,allow_other][,noexec][,write-timeout=30s][,metrics=HOST:PORT][,log=FILE]"

// Request is one call of the helper.
type Request struct {
	// Dir is the mount point.
	Dir string
	// Env has the daemon's variables.
	Env map[string]string
	// Log is where the daemon's messages go if it does not run under systemd.
	Log string
	// Fake is mount -f, which does all but mount.
	Fake bool
}

var valueOptions = map[string]string{
	"certs": "TLOGFS_CERTS", "name": "TLOGFS_NAME", "write-timeout": "TLOGFS_WRITE_TIMEOUT", "metrics": "TLOGFS_METRICS",
}

var switchOptions = map[string]struct{ variable, value string }{
	"ro": {"TLOGFS_READ_ONLY", "true"}, "read-only": {"TLOGFS_READ_ONLY", "true"}, "rw": {"TLOGFS_READ_ONLY", "false"},
	"noexec": {"TLOGFS_NO_EXEC", "true"}, "exec": {"TLOGFS_NO_EXEC", "false"},
	"allow-other": {"TLOGFS_ALLOW_OTHER", "true"},
}

// ignoredOptions are for mount(8) and systemd, or change nothing here: a mount is always nosuid and nodev, and keeps no access times.
var ignoredOptions = strings.Fields(`defaults auto noauto -netdev nofail comment user nouser users owner group
	suid nosuid dev nodev atime noatime diratime nodiratime relatime norelatime strictatime nostrictatime lazytime nolazytime
	async sync dirsync iversion noiversion mand nomand silent loud`)

// Parse reads the arguments that mount(8) gives a helper: SOURCE DIR [-sfnv] [-o OPTIONS] [-t TYPE].
func Parse(args []string) (*Request, error) {
	r := &Request{Env: map[string]string{}, Log: "/var/log/tlogfs-mount.log"}
	var operands, options []string
	sloppy := false
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		switch {
		case (arg == "-o" || arg == "-t") && len(args) > 0:
			if arg == "-o" {
				options = append(options, splitOptions(args[0])...)
			}
			args = args[1:]
		case strings.HasPrefix(arg, "-o"):
			options = append(options, splitOptions(arg[2:])...)
		case !strings.HasPrefix(arg, "-"):
			operands = append(operands, arg)
		case strings.Trim(arg[1:], "sfnv") == "":
			sloppy = sloppy || strings.Contains(arg, "s")
			r.Fake = r.Fake || strings.Contains(arg, "f")
		default:
			return nil, fmt.Errorf("the flag %q is not supported", arg)
		}
	}
	if len(operands) != 2 {
		return nil, errors.New("it needs a source and a mount point")
	}
	for _, option := range options {
		if err := r.setOption(option, sloppy); err != nil {
			return nil, err
		}
	}
	servers, path, hasPath := strings.Cut(operands[0], ":/")
	r.Env["TLOGFS_SERVER"] = strings.TrimSuffix(servers, ":")
	if hasPath {
		r.Env["TLOGFS_PATH"] = "/" + path
	}
	if r.Env["TLOGFS_CERTS"] == "" || r.Env["TLOGFS_NAME"] == "" {
		return nil, errors.New("it needs the options certs=DIR and name=NAME")
	}
	// The daemon has another working directory.
	certs, err := filepath.Abs(r.Env["TLOGFS_CERTS"])
	r.Env["TLOGFS_CERTS"] = certs
	r.Dir = operands[1]
	return r, err
}

// splitOptions splits at the commas that are not in double quotes, and drops the quotes.
func splitOptions(list string) []string {
	options := []string{""}
	for i, part := range strings.Split(list, `"`) {
		pieces := []string{part}
		if quoted := i%2 == 1; !quoted {
			pieces = strings.Split(part, ",")
		}
		options[len(options)-1] += pieces[0]
		options = append(options, pieces[1:]...)
	}
	return options
}

func (r *Request) setOption(option string, sloppy bool) error {
	name, value, hasValue := strings.Cut(option, "=")
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	toggle, isSwitch := switchOptions[name]
	switch variable := valueOptions[name]; {
	case isSwitch && hasValue:
		return fmt.Errorf("the option %q takes no value", option)
	case isSwitch:
		r.Env[toggle.variable] = toggle.value
	case (variable != "" || name == "log") && value == "":
		return fmt.Errorf("the option %s needs a value", name)
	case variable != "":
		r.Env[variable] = value
	case name == "log":
		r.Log = value
	case name == "remount":
		return errors.New("a mount's options cannot change; unmount it first")
	case name != "" && !sloppy && !strings.HasPrefix(name, "x-") && !slices.Contains(ignoredOptions, name):
		return fmt.Errorf("there is no option %q", option)
	}
	return nil
}

// variables returns NAME=VALUE for each of the daemon's variables, in order.
func (r *Request) variables(quote func(string) string) (list []string) {
	for _, name := range slices.Sorted(maps.Keys(r.Env)) {
		list = append(list, name+"="+quote(r.Env[name]))
	}
	return list
}
