#include "backend/container/project_quota.h"

#include <linux/dqblk_xfs.h>
#include <linux/fs.h>
#include <linux/quota.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/tree.h"

namespace dsec::container {
namespace {

// Ext4 answers the XFS commands too.
long control_quota(int folder, uint32_t command, uint32_t project, void* data) {
  return syscall(SYS_quotactl_fd, folder, QCMD(command, PRJQUOTA), project, data);
}

}  // namespace

bool enforces_project_quotas(int folder) {
  fs_quota_statv status{.qs_version = FS_QSTATV_VERSION1};
  return control_quota(folder, Q_XGETQSTATV, 0, &status) == 0 &&
         (status.qs_flags & FS_QUOTA_PDQ_ENFD) != 0;
}

Result<> assign_project(int folder, uint32_t project) {
  fsxattr attributes{};
  DSEC_SYS(ioctl(folder, FS_IOC_FSGETXATTR, &attributes), "read a folder's project");
  attributes.fsx_projid = project;
  attributes.fsx_xflags |= FS_XFLAG_PROJINHERIT;
  DSEC_SYS(ioctl(folder, FS_IOC_FSSETXATTR, &attributes), "assign project ", project);
  return {};
}

Result<> limit_project(int folder, uint32_t project, uint64_t bytes) {
  if_dqblk limits{.dqb_bhardlimit = bytes / QIF_DQBLKSIZE,
                  .dqb_ihardlimit = bytes / kInodeCost,
                  .dqb_valid = QIF_LIMITS};
  DSEC_SYS(control_quota(folder, Q_SETQUOTA, project, &limits), "limit project ", project);
  return {};
}

}  // namespace dsec::container
