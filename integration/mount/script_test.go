package mount

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

var scriptTimeout = flag.Duration("script-timeout", 5*time.Minute, "how long one shell script may run")

// TestScripts runs each script in testdata on a cluster of its own, after lib.bash.
// A script's header lines give the number of nodes, their flags and the script's prerequisites:
//
//	# nodes: 3
//	# serve: --segment-size 4096
//	# needs: root rsync
//	# operator: yes
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.sh")
	cluster.Must(t, err)
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".sh"), func(t *testing.T) { runScript(t, path) })
	}
}

func runScript(t *testing.T, path string) {
	t.Parallel()
	header := func(key string) []string {
		match := regexp.MustCompile(`(?m)^# ` + key + `: (.*)$`).FindStringSubmatch(read(t, path))
		if match == nil {
			return nil
		}
		return strings.Fields(match[1])
	}
	cluster.Need(t, append(header("needs"), "setfattr")...)
	if header("operator") != nil {
		skipOnClients(t, "nobody is the operator")
	}
	nodes, _ := strconv.Atoi(strings.Join(header("nodes"), ""))
	c := start(t, nodes, header("serve")...)
	shell(t, c, "source "+absolute(t, path))
}

// shell runs bash in the first node's mount. $N1, $N2... are the mounts, $HOST names the daemon of the first, and $WORK is an ordinary directory.
func shell(t *testing.T, c *cluster.Cluster, script string, prefix ...string) {
	t.Helper()
	binary, err := cluster.Binary()
	cluster.Must(t, err)
	work, err := os.MkdirTemp(c.Dir, "work")
	cluster.Must(t, err)
	cluster.Must(t, os.Chmod(work, 0o777))
	env := []string{
		"LC_ALL=C",
		"WORK=" + work,
		"DOCS=" + absolute(t, "../../docs"),
		"HOST=" + daemonOf(c.Nodes[0]).Name,
		"DATA=" + c.Nodes[0].Data,
		"PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH"),
		"SHORT=" + strconv.FormatBool(testing.Short()),
	}
	for _, n := range c.Nodes {
		env = append(env, strings.ToUpper(n.Name)+"="+n.Mount)
	}
	if client := c.Nodes[0].StandIn; client != nil {
		env = append(env, "TLOGFS_CERTS="+client.Certs, "TLOGFS_NAME="+client.Name)
	}
	line := slices.Concat(prefix, []string{"bash", "-c", read(t, "testdata/lib.bash") + script})
	cmd := c.Group().Command(line[0], line[1:]...)
	// The output goes to a file, because with a pipe Wait would block on any process that the script leaves running.
	output, err := os.Create(work + ".out")
	cluster.Must(t, err)
	defer output.Close()
	cmd.Env = append(cmd.Env, env...)
	cmd.Stdout, cmd.Stderr = output, output
	cluster.Must(t, cmd.Start())
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	select {
	case err = <-exited:
	case <-time.After(*scriptTimeout):
		err = fmt.Errorf("the script is still running after %v", *scriptTimeout)
	}
	t.Log(read(t, output.Name()))
	cluster.Must(t, err)
}
