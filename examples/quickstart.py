"""Runs 64 programs, each in its own sandbox. Start `sudo dsec serve` first."""

import asyncio

from libdsec import DSecClient, DSecContainerRunArgs


async def main() -> None:
    async with DSecClient() as client:
        if all(image.name != "base" for image in await client.list_images()):
            await client.import_image("builtin:base", "base", progress=True)

        async def rollout(n: int) -> str:
            args = DSecContainerRunArgs("base", memory_limit_mb=512)
            async with await client.run_container(args, timeout=600) as sandbox:
                await sandbox.write_file("/tmp/solve.py", f"print({n} ** 2)")
                result = await sandbox.run_shell("python3 /tmp/solve.py", timeout_s=30)
                return result.stdout.strip()

        print(*await client.map(rollout, range(64), concurrency=32, progress=True))


asyncio.run(main())
