name: LiquidAI/LFM2-350M
