package stores

import (
	"bufio"
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

//go:embed MiniHDFS.java
var miniHDFSSource []byte

const nameservice = "tlogfs"

// HDFSOptions configure a cluster.
type HDFSOptions struct {
	DataNodes int  // 3 unless set
	HA        bool // two NameNodes behind a nameservice
	Kerberos  bool // a KDC of its own, and authenticated DataNodes
	// Properties are NAME=value pairs for the servers and their clients.
	Properties []string
}

// HDFS is a running Hadoop file system, all in one JVM. Its methods are not
// safe for concurrent use.
type HDFS struct {
	NameNodes []string // host:port
	KDC       *KDC     // nil without Kerberos

	confDir  string
	java     []string // the arguments that run MiniHDFS.java
	process  *process
	commands io.Writer
	pipe     *os.File
	answers  *bufio.Reader
}

// StartHDFS starts a cluster that keeps its files in dir.
func StartHDFS(dir string, options HDFSOptions) (_ *HDFS, err error) {
	pom, err := installed("hadoop/pom.xml")
	if err != nil {
		return nil, err
	}
	if _, err := exec.LookPath("javac"); err != nil {
		return nil, fmt.Errorf("a JDK is %w", ErrNotInstalled)
	}
	h := &HDFS{confDir: filepath.Join(dir, "hadoop-conf")}
	defer func() {
		if err != nil {
			h.Stop()
		}
	}()
	source := filepath.Join(dir, "MiniHDFS.java")
	if err := errors.Join(os.MkdirAll(h.confDir, 0o755), os.WriteFile(source, miniHDFSSource, 0o644)); err != nil {
		return nil, err
	}
	nameNodes := "1"
	if options.HA {
		nameNodes = "2"
	}
	java := []string{"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Djava.io.tmpdir=" + dir,
		"-cp", filepath.Join(filepath.Dir(pom), "*")}
	// Clients and servers share these properties.
	var properties []string
	if options.Kerberos {
		if h.KDC, err = StartKDC(dir); err != nil {
			return nil, err
		}
		java = append(java, "-Djava.security.krb5.conf="+h.KDC.conf)
		properties = h.KDC.hadoopProperties()
	}
	properties = append(properties, options.Properties...)
	h.java = slices.Clip(append(java, source))
	java = append(h.java, filepath.Join(dir, "hdfs"), nameNodes, strconv.Itoa(cmp.Or(options.DataNodes, 3)))
	if err := h.startJVM(exec.Command("java", append(java, properties...)...), dir); err != nil {
		return nil, err
	}
	if options.HA {
		properties = append(properties, "dfs.nameservices="+nameservice, "dfs.ha.namenodes."+nameservice+"=a,b",
			"dfs.namenode.rpc-address."+nameservice+".a="+h.NameNodes[0],
			"dfs.namenode.rpc-address."+nameservice+".b="+h.NameNodes[1])
	}
	site := "<configuration>\n"
	for _, property := range properties {
		name, value, _ := strings.Cut(property, "=")
		site += fmt.Sprintf("<property><name>%s</name><value>%s</value></property>\n", name, value)
	}
	return h, os.WriteFile(filepath.Join(h.confDir, "hdfs-site.xml"), []byte(site+"</configuration>\n"), 0o644)
}

func (h *HDFS) startJVM(cmd *exec.Cmd, dir string) (err error) {
	var output *os.File
	if h.pipe, output, err = os.Pipe(); err != nil {
		return err
	}
	cmd.Dir = dir
	cmd.Stdout = output
	h.answers = bufio.NewReader(h.pipe)
	// The servers run as "hdfs", so that no client is the superuser.
	cmd.Env = append(os.Environ(), "HADOOP_USER_NAME=hdfs")
	if h.commands, err = cmd.StdinPipe(); err == nil {
		h.process, err = start(cmd, filepath.Join(dir, "hdfs.log"))
	}
	if err := errors.Join(err, output.Close()); err != nil {
		return err
	}
	addresses, err := h.answer()
	h.NameNodes = strings.Fields(addresses)
	return err
}

func (h *HDFS) answer() (string, error) {
	if err := h.pipe.SetReadDeadline(time.Now().Add(startTimeout)); err != nil {
		return "", err
	}
	line, err := h.answers.ReadString('\n')
	if err != nil {
		return "", h.process.failed(err)
	}
	return strings.TrimSpace(line), nil
}

func (h *HDFS) command(name string) (answer string, err error) {
	if _, err := fmt.Fprintln(h.commands, name); err != nil {
		return "", h.process.failed(err)
	}
	return h.answer()
}

// KillDataNode stops one of the running DataNodes. As after a crash, the
// NameNode is not told, and goes on sending clients to the address returned.
func (h *HDFS) KillDataNode() (address string, err error) { return h.command("kill-datanode") }

// ReviveDataNodes starts the killed DataNodes again, with their blocks.
func (h *HDFS) ReviveDataNodes() error {
	_, err := h.command("revive-datanodes")
	return err
}

// FailOver makes the standby NameNode the active one.
func (h *HDFS) FailOver() error {
	_, err := h.command("fail-over")
	return err
}

// SetErasureCoded makes a directory below /archives if need be, and says whether new files in it are erasure-coded or replicated.
func (h *HDFS) SetErasureCoded(dir string, coded bool) error {
	_, err := h.command(fmt.Sprintf("erasure-code /archives/%s %t", dir, coded))
	return err
}

// PutErasureCoded stores some bytes in an erasure-coded file below /archives.
func (h *HDFS) PutErasureCoded(name string) error {
	_, err := h.command("put-erasure-coded /archives/" + name)
	return err
}

// NameNode is a NameNode in a process of its own.
type NameNode struct{ jvm HDFS }

// Signal sends a signal to the process.
func (n *NameNode) Signal(signal os.Signal) error { return n.jvm.process.cmd.Process.Signal(signal) }

// Stop kills the process.
func (n *NameNode) Stop() { n.jvm.Stop() }

// DetachActive moves the active NameNode of an HA cluster to a process of its own, which can be killed. FailOver then only activates the other.
func (h *HDFS) DetachActive() (*NameNode, error) {
	dir, err := os.MkdirTemp(filepath.Dir(h.confDir), "namenode")
	if err != nil {
		return nil, err
	}
	conf := filepath.Join(dir, "conf.xml")
	if _, err := h.command("release-active " + conf); err != nil {
		return nil, err
	}
	n := &NameNode{}
	return n, n.jvm.startJVM(exec.Command("java", append(h.java, conf)...), dir)
}

// Stop kills the cluster.
func (h *HDFS) Stop() {
	if h.process != nil {
		h.process.stop()
	}
	if h.KDC != nil {
		h.KDC.Stop()
	}
	_ = h.pipe.Close()
}

// Env returns the variables that a client needs.
func (h *HDFS) Env() []string {
	env := []string{"HADOOP_CONF_DIR=" + h.confDir, "HADOOP_USER_NAME=" + clientUser}
	if h.KDC != nil {
		env = append(env, h.KDC.Env()...)
	}
	return env
}

// URL returns the archive URL of a directory below /archives, where anyone may write.
func (h *HDFS) URL(dir string) string {
	authority := h.NameNodes[0]
	if len(h.NameNodes) > 1 {
		authority = nameservice
	}
	return "hdfs://" + authority + "/archives/" + dir
}
