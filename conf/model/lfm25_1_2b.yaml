name: LiquidAI/LFM2.5-1.2B-Instruct
