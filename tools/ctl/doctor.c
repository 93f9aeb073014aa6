/* infermuxctl doctor: runs each examination, and prints what they found. */
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shared/util/util.h"
#include "tools/common/report.h"
#include "tools/ctl/commands.h"
#include "tools/ctl/findings.h"
#include "tools/ctl/output.h"

/* A cold driver takes seconds to start, whatever --timeout says of the broker. */
enum { LEAST_PATIENCE_MS = 20000 };

static _Noreturn void examine_as_child(struct examination examination, examiner *examine, int out)
{
    /* One that is stuck in a driver must not hold the reader of our output. */
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    examination.findings = json_array();
    examine(&examination);
    _exit(json_dumpfd(examination.findings, out, JSON_COMPACT) == 0 ? 0 : 1);
}

/* NULL unless the child has written them all in time. */
static json_t *collect(int in, int timeout_ms)
{
    return poll(&(struct pollfd){in, POLLIN, 0}, 1, timeout_ms) == 1 ? json_loadfd(in, 0, NULL) : NULL;
}

static void examine_apart(struct examination *examination, examiner *examine, const char *check,
                          const char *remedy)
{
    int ends[2];
    if (pipe(ends) != 0) {
        find_problem(examination, check, "raise ulimit -n", "cannot make a pipe");
        return;
    }
    pid_t child = fork();
    if (child == 0)
        examine_as_child(*examination, examine, ends[1]);
    close(ends[1]);
    json_auto_t *findings =
        collect(ends[0], MAX(invocation_timeout_ms(examination->invocation), LEAST_PATIENCE_MS));
    close(ends[0]);
    if (child < 0)
        find_problem(examination, check, "raise ulimit -u, or the cgroup's pids.max",
                     "cannot start a process");
    else if (!findings)
        find_problem(examination, check, remedy, "the process that tried it crashed or hung");
    json_array_extend(examination->findings, findings);
    if (child > 0 && kill(child, SIGKILL) == 0 && findings)
        waitpid(child, NULL, 0);
}

static void view_findings(json_t *answer)
{
    report_for_each(finding, report_get(answer, "findings")) {
        printf("%-9s%-13s%s\n", report_text(finding, "level"), report_text(finding, "check"),
               report_text(finding, "finding"));
        if (report_text(finding, "remedy"))
            printf("%22sRemedy: %s\n", "", report_text(finding, "remedy"));
    }
}

static int count_problems(json_t *findings)
{
    int count = 0;
    report_for_each(finding, findings)
        count += report_has_text(finding, "level", "problem");
    return count;
}

imux_status run_doctor(const struct invocation *invocation, imux_error *error)
{
    struct examination examination = {invocation, json_array(), NULL};
    examine_socket(&examination);
    examine_broker(&examination);
    examine_shared_memory(&examination);
    examine_limits(&examination);
    examine_apart(&examination, examine_runtime, "runtime",
                  "reinstall ONNX Runtime, or give infermuxd --onnxruntime");
    examine_apart(&examination, examine_gpu, "driver",
                  "see what nvidia-smi and dmesg say, or use --device cpu");
    int problems = count_problems(examination.findings);
    json_auto_t *answer = json_pack("{si so}", "problems", problems, "findings", examination.findings);
    json_decref(examination.report);
    output_show(invocation, answer, view_findings);
    if (problems)
        return error_set(error, IMUX_INVALID_STATE, "found %d problem%s", problems, problems > 1 ? "s" : "");
    return IMUX_OK;
}
