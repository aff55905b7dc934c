// Package testhosts gives a test several hosts on one machine: network namespaces on a private
// switch, each with a host name and a real sshd. The hosts share the machine's files and process
// ids, can reach nothing but each other, and leave the machine's own configuration alone.
package testhosts

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const sshd = "/usr/sbin/sshd"

// Host is one of the hosts that Start makes. From any of them, "ssh NAME" logs in as root.
type Host struct {
	Name string // "host0", "host1", ...
	Addr string // on eth0

	t       testing.TB
	pid     int // of the process that holds the namespaces
	network *Host
}

// Start makes count hosts that last until the test ends. Where it cannot, it skips the test, or
// fails it if CI=true.
func Start(t testing.TB, count int) []*Host {
	t.Helper()
	if os.Geteuid() != 0 {
		Unavailable(t, "network namespaces need root")
	}
	for _, tool := range []string{sshd, "ssh", "ssh-keygen", "ip", "ss", "nsenter", "setpriv", "mount", "hostname"} {
		if _, err := exec.LookPath(tool); err != nil {
			Unavailable(t, tool+" is missing: install openssh-server, openssh-client and iproute2")
		}
	}
	dir := t.TempDir()
	network := newHost(t, "switch", "")
	// A container may grant namespaces and no devices in them, and a kernel may lack either kind.
	const devices = "ip link add name switch type bridge; ip link set switch up; ip link add name probe type veth; ip link delete probe"
	if out, err := network.Command("sh", "-ec", devices).CombinedOutput(); err != nil {
		Unavailable(t, fmt.Sprintf("cannot make a bridge and a veth pair: %v: %s", err, strings.TrimSpace(string(out))))
	}

	hosts := make([]*Host, count)
	names := "127.0.0.1 localhost\n"
	for i := range hosts {
		// 192.0.2.0/24 is reserved for documentation.
		hosts[i] = newHost(t, fmt.Sprintf("host%d", i), fmt.Sprintf("192.0.2.%d", 10+i))
		hosts[i].network = network
		names += hosts[i].Addr + " " + hosts[i].Name + "\n"
	}
	writeConfig(t, dir, names)
	for _, h := range hosts {
		network.run(`ip link add name "$1" type veth peer name eth0 netns "$2"
			ip link set "$1" master switch up`, h.Name, strconv.Itoa(h.pid))
		h.run(`hostname "$1"; ip link set lo up; ip address add "$2/24" dev eth0; ip link set eth0 up
			for file in hosts passwd shadow ssh/ssh_config; do mount --bind "$3/${file#*/}" "/etc/$file"; done
			mount -t tmpfs -o mode=755 tmpfs /run; mkdir /run/sshd`, h.Name, h.Addr, dir)
		h.startSSHD(dir)
	}
	return hosts
}

// Unavailable skips a test that this machine cannot run, but fails it if CI=true.
func Unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

func newHost(t testing.TB, name, addr string) *Host {
	t.Helper()
	holder := exec.Command("sleep", "infinity")
	holder.SysProcAttr = &syscall.SysProcAttr{
		Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
	}
	if err := holder.Start(); err != nil {
		Unavailable(t, "cannot make namespaces: "+err.Error())
	}
	h := &Host{Name: name, Addr: addr, t: t, pid: holder.Process.Pid}
	t.Cleanup(func() {
		for _, pid := range h.members() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		_ = holder.Process.Kill()
		_ = holder.Wait()
	})
	return h
}

func writeConfig(t testing.TB, dir, names string) {
	t.Helper()
	key := filepath.Join(dir, "key") // serves as every host's key and as root's
	if out, err := exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).CombinedOutput(); err != nil {
		t.Fatalf("ssh-keygen: %v: %s", err, out)
	}
	public, err := os.ReadFile(key + ".pub")
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"hosts":       names,
		"passwd":      "root:x:0:0::DIR:/bin/sh\nsshd:x:100:65534::/run/sshd:/bin/false\n",
		"shadow":      "root:*:::::::\n",
		"known_hosts": "* " + string(public),
		"ssh_config":  "IdentityFile DIR/key\nIdentityAgent none\nUserKnownHostsFile DIR/known_hosts\nKexAlgorithms curve25519-sha256\n",
		"sshd_config": "HostKey DIR/key\nAuthorizedKeysFile DIR/key.pub\nStrictModes no\nPasswordAuthentication no\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(strings.ReplaceAll(text, "DIR", dir)), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func (h *Host) startSSHD(dir string) {
	h.t.Helper()
	base := filepath.Join(dir, h.Name)
	cmd := h.Command(sshd, "-D", "-f", filepath.Join(dir, "sshd_config"), "-E", base+".log", "-o", "PidFile="+base+".pid")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	for range 3000 {
		if _, err := os.Stat(base + ".pid"); err == nil { // written once it listens
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
	log, _ := os.ReadFile(base + ".log")
	h.t.Fatalf("sshd on %s did not start: %s", h.Name, log)
}

// Command returns a command that runs on the host, in the directory that its Dir names. Its
// process id is the program's own.
func (h *Host) Command(program string, args ...string) *exec.Cmd {
	// Entering a mount namespace resets the directory, so the shell goes back to it by name.
	const enter = `exec nsenter --target "$0" --net --uts --mount sh -c 'cd "$0" && exec "$@"' "$PWD" "$@"`
	return exec.Command("sh", slices.Concat([]string{"-c", enter, strconv.Itoa(h.pid), program}, args)...)
}

func (h *Host) run(script string, args ...string) {
	h.t.Helper()
	if out, err := h.Command("sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput(); err != nil {
		h.t.Fatalf("on %s: %s: %v: %s", h.Name, script, err, out)
	}
}

// Cut makes the switch drop the host's packets, and tells neither side.
func (h *Host) Cut() {
	h.t.Helper()
	h.network.run(`ip link set "$1" nomaster`, h.Name)
}

// Processes returns the command line of each live process on the host, by id, except sshd's.
func (h *Host) Processes() map[int]string {
	found := map[int]string{}
	for _, pid := range h.members() {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if len(line) > 0 && !strings.HasPrefix(string(name), "sshd") {
			found[pid] = strings.TrimSpace(strings.ReplaceAll(string(line), "\x00", " "))
		}
	}
	return found
}

// members lists the processes in the host's network namespace, except the one that holds it.
func (h *Host) members() []int {
	namespace := func(pid int) string {
		name, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", pid))
		return name
	}
	own := namespace(h.pid)
	var pids []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != h.pid && own != "" && namespace(pid) == own {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Hostfile writes a hostfile that gives each host its number of slots, and returns its path.
func Hostfile(t testing.TB, hosts []*Host, slots ...int) string {
	t.Helper()
	var text strings.Builder
	for i, h := range hosts {
		fmt.Fprintf(&text, "%s slots=%d\n", h.Name, slots[i])
	}
	path := filepath.Join(t.TempDir(), "hostfile")
	if err := os.WriteFile(path, []byte(text.String()), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}
